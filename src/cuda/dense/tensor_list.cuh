// One launch over many tensors. Their addresses travel as the kernel's argument, so nothing is
// uploaded, and each block takes one chunk of one tensor.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

constexpr int kChunk = 16 * kBlockThreads;

/// An Item has a `count` of elements, and says whether all its memory `is_aligned` for packs of 4.
template <class Item>
struct TensorList {
  /// Arguments are limited to 4 KiB.
  static constexpr int kMost = 3968 / (sizeof(Item) + sizeof(int64_t));

  /// This block's item.
  __device__ int own_index() const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_blocks[middle] <= blockIdx.x ? low : high) = middle;
    }
    return low;
  }

  /// Calls `body.template operator()<kWidth>(offset)` for this thread's packs of the block's chunk.
  template <class Body>
  __device__ void for_each_pack(int index, Body body) const {
    const int64_t first = (blockIdx.x - first_blocks[index]) * kChunk;
    const int64_t end = min(first + kChunk, items[index].count);
    const int64_t packed_end = items[index].is_aligned ? end / 4 * 4 : first;
    for (int64_t at = first + 4 * threadIdx.x; at < packed_end; at += 4 * kBlockThreads)
      body.template operator()<4>(at);
    for (int64_t at = packed_end + threadIdx.x; at < end; at += kBlockThreads)
      body.template operator()<1>(at);
  }

  int size = 0;
  int64_t first_blocks[kMost];
  Item items[kMost];
};

}  // namespace blksprs::cuda
