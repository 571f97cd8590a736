#pragma once

#include "cuda/tile/divisor.cuh"
#include "cuda/tile/global_matrix.cuh"

namespace blksprs::cuda {

/// A [batch, heads, rows, cols] or [heads, rows, cols] tensor with adjacent columns.
template <class T = void>
class MatrixStack {
 public:
  MatrixStack() = default;
  MatrixStack(const Context& context, const Tensor& x);

  constexpr int rows() const { return first_.rows; }
  constexpr int cols() const { return first_.cols; }

  /// Head number `head`, counted over the batch.
  __device__ tile::GlobalMatrix<T> operator[](uint32_t head) const {
    tile::GlobalMatrix<T> matrix = first_;
    matrix.data += head / heads_ * batch_stride_ + head % heads_ * head_stride_;
    return matrix;
  }

 private:
  tile::GlobalMatrix<T> first_;
  int64_t batch_stride_;
  int64_t head_stride_;
  Divisor heads_;
};

}  // namespace blksprs::cuda
