// What launchers need to fill in arguments.cuh.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/scores/terms.hpp"

namespace blksprs::cuda {

/// Beyond this size, the rounding of a log-sum-exp would show in the weights that it gives back.
constexpr float largest_trusted(DType dtype) {
  return dtype == DType::f32 ? 128 : dtype == DType::f16 ? 2048 : 16384;
}

/// Calls `f<T>()` with the element type as the host writes it: void wherever kernels compute in
/// f32.
template <class F>
auto with_argument_type(DType dtype, F f) {
  if (dtype == DType::f64) return f.template operator()<double>();
  return f.template operator()<void>();
}

/// With copies of the operands whose rows kernels cannot address.
AttentionProblem with_aligned_rows(AttentionProblem problem);

/// That of the context's stream.
RedoState* redo_state(const Context& context);

/// Room for a QueryNote for each query.
Tensor allocate_notes(const Context& context, const AttentionOutputs& results);

template <class T>
GradientArguments<T> gradient_arguments(const Context& context, const ScoredProblem& problem,
                                        const AttentionOutputs& incoming,
                                        const AttentionGradients& gradients, const Tensor& notes) {
  using Scalar = ComputeType<T>;
  return {{context, incoming.out},
          context.use_if_defined<Scalar>(incoming.log_sum_exp),
          {context, gradients.dq},
          {context, gradients.dk},
          {context, gradients.dv},
          context.use_if_defined<Scalar>(problem.dsinks),
          context.use<QueryNote<Scalar>>(notes)};
}

template <class T>
GradientRedo<T> redo_arguments(const Context& context, const ScoredProblem& problem,
                               const AttentionOutputs& results, const AttentionOutputs& incoming,
                               const AttentionGradients& gradients, const Tensor& notes) {
  return {{context, problem, results},
          gradient_arguments<T>(context, problem, incoming, gradients, notes),
          redo_state(context),
          static_cast<uint32_t>(problem.all_heads()),
          problem.turns_for_bias().group};
}

}  // namespace blksprs::cuda
