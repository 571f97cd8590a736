#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

struct IndexFault {
  const char* op;  ///< a host string; null while there is no fault
  int64_t index;
  int64_t position;
  int64_t extent;
};

/// What a kernel needs to report one.
struct FaultChannel {
  int* claimed;                 ///< in device memory, so that many bad indices are not slow
  volatile IndexFault* record;  ///< in pinned host memory
};

/// Records a fault, unless one is waiting already.
__device__ inline void report(const FaultChannel& channel, const IndexFault& fault) {
  if (atomicExch(channel.claimed, 1) != 0) return;
  channel.record->index = fault.index;
  channel.record->position = fault.position;
  channel.record->extent = fault.extent;
  __threadfence_system();  // the host takes `op` as the sign that the rest is there
  channel.record->op = fault.op;
}

}  // namespace blksprs::cuda
