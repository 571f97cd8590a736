// An attention problem as kernels see it: matrices by head.
#pragma once

#include "cuda/attention/paths.hpp"
#include "cuda/attention/schedule.cuh"
#include "cuda/tile/shared_tile.cuh"
#include "cuda/values.cuh"

namespace blksprs::cuda {

/// A [batch, heads, rows, cols] tensor.
template <class T>
class HeadMatrices {
 public:
  HeadMatrices(const Context& context, const Tensor& x)
      : first_{context.use<T>(x), x.strides()[2], static_cast<int>(x.size(2)),
               static_cast<int>(x.size(3))},
        batch_stride_(x.strides()[0]),
        head_stride_(x.strides()[1]),
        heads_(static_cast<uint32_t>(x.size(1))) {}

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

/// What every attention kernel reads. T is the element type.
template <class T>
struct AttentionInputs {
  using Scalar = std::conditional_t<std::is_same_v<T, double>, double, float>;

  AttentionInputs(const Context& context, const AttentionProblem& problem)
      : q(context, problem.q),
        k(context, problem.k),
        v(context, problem.v),
        scale(static_cast<Scalar>(problem.scale)),
        dropout(problem.dropout),
        kept_scale(static_cast<Scalar>(problem.dropout.scale)) {}

  /// The random words of the four weights that share (query, key)'s.
  __device__ RandomWords draw(uint32_t head, int query, int key) const {
    return dropout.random(WeightDraw::position(head, q.rows(), k.rows(), query, key));
  }

  HeadMatrices<T> q;
  HeadMatrices<T> k;
  HeadMatrices<T> v;
  Scalar scale;
  DropoutRule dropout;
  Scalar kept_scale;
};

/// Calls `f.template operator()<T, kSize>()` with the element type and the padded head size.
template <class F>
void with_head_type(const AttentionProblem& problem, F f) {
  const int size = padded_head_size(problem);
  with_half_type(problem.q.dtype(), [&]<class T>(T) {
    if (size == 64) return f.template operator()<T, 64>();
    if (size == 128) return f.template operator()<T, 128>();
    return f.template operator()<T, 256>();
  });
}

}  // namespace blksprs::cuda
