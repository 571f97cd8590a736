#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// The block size of the memory-bound kernels.
constexpr int kBlockThreads = 256;

struct Grid {
  int64_t blocks;
  dim3 threads = kBlockThreads;
  size_t shared_bytes = 0;
  /// The grid's y extent.
  unsigned layers = 1;
  /// For a kernel that calls `await_last_kernel`: see early_launch.cuh.
  bool may_start_early = false;
};

/// `launch`, with the kernel's arguments by address.
void enqueue(const Context& context, const void* kernel, const Grid& grid, void** arguments);

}  // namespace blksprs::cuda
