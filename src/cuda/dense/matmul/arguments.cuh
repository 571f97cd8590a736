// What the launchers in this folder pass to their kernels.
#pragma once

#include "cuda/tile/global_matrix.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// A tensor of up to three axes, which broadcasts to a stack of matrices.
struct Stack {
  Stack(const Context& context, const Tensor& x);

  template <class T>
  __device__ T get(int matrix, int row, int col) const {
    return values.get<T>(matrix * strides[0] + row * strides[1] + col * strides[2]);
  }

  Floats values;
  int64_t strides[3]{};
};

template <class T = void>
struct OneRow {
  static constexpr int kWarps = 4;
  /// The columns that a warp takes at a time.
  static constexpr int kStretch = 2048;

  const T* x;
  tile::GlobalMatrix<T> weight;
  /// Of the number of warps that share a row of the weights.
  int log_parts;
  Stack bias;
  Stack addend;
  Floats c;
};

struct GeluArguments {
  static constexpr int kCols = 128;
  /// The depth of a stage, and the most stages of the weights that shared memory holds.
  static constexpr int kStep = 64;
  static constexpr int kMostSteps = 8;

  __device__ int first_col() const { return blockIdx.x * kCols; }

  /// Calls `f(n, first row)` for the block's tiles number `first`, `first + stride`, ...
  template <class F>
  __device__ void for_each_tile(int first, int stride, F f) const {
    for (int n = first; n * gridDim.y + blockIdx.y < row_tiles; n += stride)
      f(n, (row_tiles - 1 - n * gridDim.y - blockIdx.y) * kGroupRows);
  }

  TensorMap input;
  TensorMap weight;
  TensorMap before;
  TensorMap out;
  const float* bias;
  bool writes_before;
  uint32_t row_tiles;
  int cols;
  int steps;
};

}  // namespace blksprs::cuda
