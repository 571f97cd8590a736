#pragma once

#include "cuda/runtime/index_faults.hpp"

namespace blksprs::cuda {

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
