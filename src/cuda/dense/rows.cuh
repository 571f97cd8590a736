// Kernels that reduce along the rows of a contiguous matrix. A warp takes a short row, and a whole
// block a long one. Passes after the first find the row in L1 or L2.
#pragma once

#include "cuda/runtime/launch.cuh"

namespace blksprs::cuda {

struct RowShape {
  explicit RowShape(const Tensor& matrix) : rows(matrix.size(0)), width(matrix.size(1)) {}

  Grid grid() const {
    const int threads_per_row = width <= 2048 ? kWarpSize : kBlockThreads;
    const int rows_per_block = kBlockThreads / threads_per_row;
    return {ceil_div(rows, rows_per_block), dim3(threads_per_row, rows_per_block)};
  }

  /// This thread's row; past the end for the spare warps of the last block.
  __device__ int64_t row() const { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

  /// Calls `body(offset in the matrix, column)` for this thread's packs of its row.
  template <int kWidth, class Body>
  __device__ void for_each_pack(Body body) const {
    for (int64_t col = threadIdx.x * kWidth; col < width; col += blockDim.x * kWidth) {
      body(row() * width + col, col);
    }
  }

  int64_t rows;
  int64_t width;
};

/// Combines a value from each thread of the row; all of them get the result. Where a row has
/// several warps, all of the block's threads must call it.
template <class T, class Combine>
__device__ T reduce_row(T value, Combine combine) {
  value = reduce_lanes(value, combine);
  if (blockDim.x == kWarpSize) return value;
  __shared__ T of_warp[kWarpSize];
  const int warps = blockDim.x / kWarpSize;
  T* const of_row = of_warp + threadIdx.y * warps;
  __syncthreads();  // the previous call has been read
  if (threadIdx.x % kWarpSize == 0) of_row[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = of_row[0];
  for (int warp = 1; warp < warps; ++warp) value = combine(value, of_row[warp]);
  return value;
}

}  // namespace blksprs::cuda
