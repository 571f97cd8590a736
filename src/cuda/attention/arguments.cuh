// An attention problem as kernels see it: matrices by head.
#pragma once

#include "cuda/attention/plan/schedule.cuh"
#include "cuda/attention/scores/terms.cuh"
#include "cuda/tile/matrix_stack.cuh"

namespace blksprs::cuda {

/// What every attention kernel reads. T is the element type.
template <class T = void>
struct AttentionInputs {
  AttentionInputs(const Context& context, const AttentionProblem& problem);

  /// For one of q's heads.
  __device__ tile::GlobalMatrix<T> keys_of(uint32_t head) const { return k[head / group]; }
  __device__ tile::GlobalMatrix<T> values_of(uint32_t head) const { return v[head / group]; }

  MatrixStack<T> q;
  MatrixStack<T> k;
  MatrixStack<T> v;
  uint32_t group;
};

/// For the kernels in pairwise.cuh.
template <class T>
struct PairwiseArguments {
  static constexpr TileShape kShape{kBlockThreads / kWarpSize, 64};

  __device__ int64_t index(uint32_t head, int query) const {
    return int64_t{head} * in.q.rows() + query;
  }

  AttentionInputs<T> in;
  TermsView<T> terms;
  MatrixStack<T> out;
  T* log_sum_exp;
};

}  // namespace blksprs::cuda
