// Kernels that reduce along the rows of a contiguous matrix. A warp takes a short row, and a whole
// block a long one. Passes after the first find the row in L1 or L2.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

struct RowShape {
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

}  // namespace blksprs::cuda
