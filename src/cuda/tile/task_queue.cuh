// A persistent grid: as many blocks as the device holds, each taking tasks until none is left.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// Hands out task numbers in order. A block's first is its own index.
class TaskQueue {
 public:
  /// With the memory of a `task_counter`.
  explicit TaskQueue(uint32_t* counter) : counter_(counter) {}

  /// One thread of a block calls this once for each of its tasks, of `count` in all. So the last
  /// call of the grid wraps the counter round to 0.
  __device__ uint32_t next(uint32_t count) const {
    return gridDim.x + atomicInc(counter_, count - 1);
  }

 private:
  uint32_t* counter_;
};

}  // namespace blksprs::cuda
