// An attention problem as kernels see it: matrices by head.
#pragma once

#include "cuda/attention/paths.hpp"
#include "cuda/attention/plan/schedule.cuh"
#include "cuda/tile/matrix_stack.cuh"
#include "cuda/tile/shared_tile.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// What every attention kernel reads. T is the element type.
template <class T>
struct AttentionInputs {
  AttentionInputs(const Context& context, const AttentionProblem& problem)
      : q(context, problem.q),
        k(context, problem.k),
        v(context, problem.v),
        group(static_cast<uint32_t>(problem.group())) {}

  /// For one of q's heads.
  __device__ tile::GlobalMatrix<T> keys_of(uint32_t head) const { return k[head / group]; }
  __device__ tile::GlobalMatrix<T> values_of(uint32_t head) const { return v[head / group]; }

  MatrixStack<T> q;
  MatrixStack<T> k;
  MatrixStack<T> v;
  uint32_t group;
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
