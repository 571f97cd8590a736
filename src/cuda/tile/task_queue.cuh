// A persistent grid: as many blocks as the device holds, each taking tasks until none is left.
#pragma once

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/task_counter.hpp"

namespace blksprs::cuda {

/// Hands out task numbers in order. A block's first is its own index.
class TaskQueue {
 public:
  /// From a `task_counter`.
  TaskQueue(const Context& context, const Tensor& counter)
      : counter_(context.use<uint32_t>(counter)) {}

  /// One thread of a block calls this once for each of its tasks, of `count` in all. So the last
  /// call of the grid wraps the counter round to 0.
  __device__ uint32_t next(uint32_t count) const {
    return gridDim.x + atomicInc(counter_, count - 1);
  }

 private:
  uint32_t* counter_;
};

/// For a tile::Team whose shared memory is a `Shared`.
template <class Team, class Shared>
Grid persistent_grid(const Context& context, int64_t tasks) {
  static_assert(blocks_that_fit(sizeof(Shared)) >= Team::kBlocks);
  if (tasks > INT_MAX) throw Error("launch: " + std::to_string(tasks) + " tiles are too many");
  const int64_t resident = Team::kBlocks * context.attribute(cudaDevAttrMultiProcessorCount);
  return {std::min(tasks, resident), Team::kThreads, sizeof(Shared)};
}

}  // namespace blksprs::cuda
