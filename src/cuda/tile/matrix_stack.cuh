#pragma once

#include "cuda/runtime/context.hpp"
#include "cuda/tile/global_matrix.cuh"

namespace blksprs::cuda {

/// A [batch, heads, rows, cols] or [heads, rows, cols] tensor with adjacent columns.
template <class T>
class MatrixStack {
 public:
  MatrixStack(const Context& context, const Tensor& x)
      : first_{context.use<T>(x), x.strides()[x.dim() - 2], static_cast<int>(x.size(-2)),
               static_cast<int>(x.size(-1))},
        batch_stride_(x.strides()[0]),
        head_stride_(x.strides()[x.dim() - 3]),
        heads_(static_cast<uint32_t>(x.size(-3))) {}

  __host__ __device__ int rows() const { return first_.rows; }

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
  uint32_t heads_;
};

}  // namespace blksprs::cuda
