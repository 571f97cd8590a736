// pool[head, row of (length - count + n)] = tokens[sequence, head, n], for the keys and the values.
//
// Tiling: a warp for each token's head, and a layer of the grid for each pool.
#pragma once

#include "cuda/attention/pages/arguments.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

template <class T>
__global__ void write_pages(const __grid_constant__ PageTable pages,
                            const __grid_constant__ std::array<PageWrite, 2> writes,
                            int64_t all_heads, int heads, int count) {
  const PageWrite& own = writes[blockIdx.y];
  const int64_t head = item_index() / kWarpSize / count;
  const int n = item_index() / kWarpSize % count;
  const int64_t source = head / heads * own.token_strides[0] + head % heads * own.token_strides[1] +
                         n * own.token_strides[2];
  const int64_t target = head % heads * own.pool_strides[0];
  await_last_kernel();
  if (head >= all_heads) return;
  const int row = pages.row_of(head, max(pages.length(head), 0) - count + n);
  if (row < 0) return;
  for (int col = threadIdx.x % kWarpSize; col < own.width; col += kWarpSize) {
    own.pool.set(target + row * own.pool_strides[1] + col * own.pool_strides[2],
                 own.tokens.get<T>(source + col * own.token_strides[3]));
  }
}

}  // namespace blksprs::cuda
