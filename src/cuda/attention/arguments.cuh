// An attention problem as kernels see it: matrices by head.
#pragma once

#include "cuda/attention/pages/arguments.cuh"
#include "cuda/attention/plan/schedule.cuh"
#include "cuda/attention/scores/arguments.cuh"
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
  Divisor group;
};

/// A problem and the results of its forward pass.
template <class T = void>
struct AttentionArguments {
  using Scalar = ComputeType<T>;

  AttentionArguments(const Context& context, const AttentionProblem& problem,
                     const AttentionOutputs& results);

  __device__ int64_t index(uint32_t head, int query) const {
    return int64_t{head} * in.q.rows() + query;
  }
  /// Whether a query's weights can be had from its log-sum-exp.
  __device__ bool trusts(Scalar value) const {
    return value == -INFINITY || (value > -largest_trusted && value < largest_trusted);
  }

  AttentionInputs<T> in;
  MatrixStack<T> out;
  Scalar* log_sum_exp;
  const Scalar* sinks;  ///< may be null
  float largest_trusted;
  bool has_other_keys;
};

/// What the gradients of exact_rows.cuh need of a query. Its weights are
/// exp(score - shift - log_total), in which the shift may be too large to take the rest in.
template <class Scalar>
struct QueryNote {
  Scalar shift;
  Scalar log_total;
  Scalar delta;
};

template <class T = void>
struct GradientArguments {
  MatrixStack<T> dout;
  const ComputeType<T>* dlog_sum_exp;  ///< may be null
  MatrixStack<T> dq;
  MatrixStack<T> dk;
  MatrixStack<T> dv;
  ComputeType<T>* dsinks;  ///< each query's share; may be null
  QueryNote<ComputeType<T>>* notes;
};

/// All zero between two backward passes.
struct RedoState {
  uint32_t is_needed;
  uint32_t taken_units;
  uint32_t finished_units;
  uint32_t ended_warps;
};

template <class T = void>
struct GradientRedo {
  AttentionArguments<T> args;
  GradientArguments<T> grads;
  RedoState* state;
  uint32_t all_heads;
  /// 1, or all if they must add to a shared bias in a fixed order.
  uint32_t heads_in_turn;
};

/// The results of a forward pass's splits, each [splits, all heads, queries, ...], and their plan.
template <class T = void>
struct Splits {
  const void* outs;
  /// Whether those are of the element type, and not of the compute type.
  bool are_rounded;
  const ComputeType<T>* log_sum_exps;
  int count;
  int width;
  Schedule schedule;
  TileShape shape;
  PageTable pages;
};

}  // namespace blksprs::cuda
