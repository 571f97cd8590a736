// c[n] = a[n] b[n] + bias + addend, where calling cuBLAS would take longer than the work.
//
// Tiling: a thread for each element of c.
#pragma once

#include "cuda/dense/matmul/arguments.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

template <class T>
__global__ void matmul_small(int count, int rows, int cols, int depth, Stack a, Stack b, Stack bias,
                             Stack addend, Floats c) {
  await_last_kernel();
  const auto index = static_cast<int>(item_index());
  if (index >= count) return;
  const int matrix = index / cols / rows;
  const int row = index / cols % rows;
  const int col = index % cols;
  T total = 0;
  for (int k = 0; k < depth; ++k) total += a.get<T>(matrix, row, k) * b.get<T>(matrix, k, col);
  if (bias.values) total += bias.get<T>(0, 0, col);
  if (addend.values) total += addend.get<T>(0, row, col);
  c.set(index, total);
}

}  // namespace blksprs::cuda
