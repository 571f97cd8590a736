// c[r, c] = sum over k of a[r, k] b[c, k]ᵀ, over the block pairs that both factors have.
//
// Tiling: a thread takes one element, in the order in which they are stored.
#pragma once

#include "cuda/sparse/matmul/depth_walk.cuh"

namespace blksprs::cuda {

/// If it `only_mends`, it leaves the elements alone that are finite.
template <class T>
__global__ void sparse_matmul_elements(const __grid_constant__ ProductView product, int64_t count,
                                       bool only_mends) {
  const int64_t index = item_index();
  if (index >= count || (only_mends && ::isfinite(product.c.values.get<T>(index)))) return;
  const ResultTile element = product.element(index);
  const bool is_padding = element.top >= product.rows || element.left >= product.cols;
  product.c.values.set(index, is_padding ? T{0} : product_at<T>(product, element));
}

}  // namespace blksprs::cuda
