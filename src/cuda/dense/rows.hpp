#pragma once

#include "cuda/dense/rows.cuh"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

inline RowShape rows_of(const Tensor& matrix) { return {matrix.size(0), matrix.size(1)}; }

inline Grid grid_of(const RowShape& shape) {
  const int threads_per_row = shape.width <= 2048 ? kWarpSize : kBlockThreads;
  const int rows_per_block = kBlockThreads / threads_per_row;
  return {ceil_div(shape.rows, rows_per_block), dim3(threads_per_row, rows_per_block)};
}

}  // namespace blksprs::cuda
