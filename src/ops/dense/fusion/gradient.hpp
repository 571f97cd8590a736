// The backward pass of a fused function, which is another one.
#pragma once

#include "core/kernels/dense/fusion.hpp"
#include "ops/support.hpp"

namespace blksprs {

/// From the gradients of the results, which may be undefined, to those of the inputs and then the
/// tables. It computes the function again.
class FusedGradient {
 public:
  FusedGradient(const FusedCall& call, std::vector<Number> numbers);

  Gradients operator()(const Gradients& dresults) const;

 private:
  const Fusion* fusion_;
  DType real_;
  Shape shape_;
  size_t input_count_;
  std::vector<Number> numbers_;
  /// The inputs, and then the tables.
  std::vector<Saved<Tensor>> saved_;
  std::vector<bool> learns_;
  std::vector<bool> is_leaf_;
};

}  // namespace blksprs
