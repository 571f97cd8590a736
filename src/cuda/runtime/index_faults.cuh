#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

struct IndexFault {
  /// An op's index, a lookup or a division in an expression, or a group's count.
  enum Kind { kNone, kIndex, kLookup, kDivision, kCount };

  Kind kind = kNone;
  int64_t index = 0;
  /// Of the index among the op's, or the lookup's axis.
  int64_t position = 0;
  int64_t extent = 0;
  const char* op = nullptr;  ///< a host string, for kIndex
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
  channel.record->op = fault.op;
  __threadfence_system();  // the host takes the kind as the sign that the rest is there
  channel.record->kind = fault.kind;
}

}  // namespace blksprs::cuda
