// Copies small blocks into the larger ones that hold them, or out of those.
//
// Tiling: a thread takes one element of a small block.
#pragma once

#include "cuda/sparse/matmul/product.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

template <class T>
__global__ void merge_blocks(const __grid_constant__ ProductMatrices small,
                             const __grid_constant__ ProductMatrices large, int64_t count,
                             bool takes_out) {
  const int64_t index = item_index();
  if (index >= count) return;
  const int log_size = small.layout.log_size;
  const int64_t n = index >> 2 * log_size;
  const int i = index >> log_size & (small.layout.size() - 1);
  const int j = index & (small.layout.size() - 1);
  const auto block = small.layout.block(n);
  const int64_t own = small.part(n, i, j).offset;
  const int64_t merged =
      large.layout.offset_of(block.batch, (block.row << log_size) + i, (block.col << log_size) + j);
  if (takes_out) {
    small.values.set(own, large.values.get<T>(merged));
  } else {
    large.values.set(merged, small.values.get<T>(own));
  }
}

}  // namespace blksprs::cuda
