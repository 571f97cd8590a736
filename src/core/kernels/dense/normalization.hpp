#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// A layer norm of x + addend [rows, width], or an RMS norm if not `centred`. All but x may be
/// undefined. The tensors may differ in type; arithmetic is in the compute type of `result_type`.
struct NormProblem {
  Tensor x;
  Tensor addend;
  Tensor weight;
  Tensor bias;
  double eps = 0;
  bool centred = true;
  DType result_type = DType::f32;
  bool for_backward = true;
};

struct NormResult {
  /// In the promoted type of its terms; x itself without an addend.
  Tensor sum;
  Tensor y;
  /// What backward reads: the sum or, if y's type is narrower, perhaps its normalised form in that.
  Tensor kept;
  /// A back end's own numbers for each row, in the compute type.
  Tensor statistics;
};

struct NormGradientProblem {
  // As they were in the forward pass.
  Tensor kept;
  Tensor statistics;
  Tensor weight;
  bool centred;
  DType sum_type;

  Tensor dy;
  /// The gradient from the sum's other uses; may be undefined.
  Tensor dsum;
  bool wants_dbias;
  /// Whether the gradient is also wanted in dy's type.
  bool wants_rounded;
};

struct NormGradients {
  /// Of the sum, with `dsum` included.
  Tensor dx;
  /// dx in dy's type, if that comes for less than a copy; else undefined.
  Tensor rounded{};
  // In the compute type, where they are wanted.
  Tensor dweight{};
  Tensor dbias{};
};

/// Neither extent of x is 0.
class NormKernels {
 public:
  virtual ~NormKernels() = default;

  virtual NormResult forward(const NormProblem& problem) const = 0;
  virtual NormGradients backward(const NormGradientProblem& problem) const = 0;
};

}  // namespace blksprs
