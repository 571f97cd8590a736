// A bias and its gradient in the form that kernels address: in whole quarters of 8×8, with aligned
// rows. One row stands for all queries, and one part's 16 equal columns for all keys.
#pragma once

#include "core/kernels/attention/attention.hpp"

namespace blksprs::cuda {

/// The problem's bias itself, or a copy in that form. It may be undefined.
AnyTensor addressable_bias(const AttentionProblem& problem);

class BiasGradient {
 public:
  /// For the `dbias` of TermGradients, which may be undefined.
  BiasGradient(const AttentionProblem& problem, const Tensor& dbias);

  const Tensor& for_kernels() const { return staged_; }
  /// Leaves what the kernels have added in `dbias`.
  void finish() const;

 private:
  Tensor dbias_;
  Tensor staged_;
};

}  // namespace blksprs::cuda
