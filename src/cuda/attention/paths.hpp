// The two ways in which CUDA computes attention. Their tensors have adjacent columns.
#pragma once

#include "core/kernels/attention.hpp"
#include "cuda/context.hpp"

namespace blksprs::cuda {

/// What backward starts from.
struct ForwardResults {
  Tensor out;
  Tensor log_sum_exp;
};

/// f16 and bf16. Every row is 16-byte aligned and has a multiple of 8 columns.
namespace tensor_cores {
void forward(const Context& context, const AttentionProblem& problem,
             const ForwardResults& results);
void backward(const Context& context, const AttentionProblem& problem,
              const ForwardResults& results, const Tensor& dout,
              const AttentionGradients& gradients);
}  // namespace tensor_cores

/// f32 and f64.
namespace generic {
void forward(const Context& context, const AttentionProblem& problem,
             const ForwardResults& results);
void backward(const Context& context, const AttentionProblem& problem,
              const ForwardResults& results, const Tensor& dout,
              const AttentionGradients& gradients);
}  // namespace generic

}  // namespace blksprs::cuda
