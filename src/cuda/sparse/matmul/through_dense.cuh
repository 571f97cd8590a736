// Makes a dense product c = a bᵀ, in which zeros stood for absent blocks, exact. Such a zero times
// a value of b that is not finite is NaN. That value leaves nothing finite in its column of c, so
// one entry tells whether the column needs mending. The same holds for a and the rows.
//
// Tiling: a block of threads takes one row or column, and almost always ends at its first entry.
#pragma once

#include "cuda/sparse/matmul/depth_walk.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

/// Takes `count` lines of each matrix, from the line `first` on.
template <class T>
__global__ void sparse_matmul_mend(const __grid_constant__ ProductView product, bool takes_rows,
                                   int first, int count) {
  await_last_kernel();
  const int batch = blockIdx.x / count;
  const int line = first + blockIdx.x % count;
  const auto entry = [&](int along) {
    const int top = takes_rows ? line : along;
    const int left = takes_rows ? along : line;
    return ResultTile{batch, top, left, product.c.part(batch, top, left)};
  };
  if (__syncthreads_and(::isfinite(product.c.values.get<T>(entry(0).part.offset)))) return;
  for (int n = threadIdx.x; n < (takes_rows ? product.cols : product.rows); n += blockDim.x)
    product.c.values.set(entry(n).part.offset, product_at<T>(product, entry(n)));
}

}  // namespace blksprs::cuda
