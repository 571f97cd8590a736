#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// A layer norm of x [rows, width], or an RMS norm if not `centred`. The vectors may be undefined.
/// The three tensors may differ in type; arithmetic is in the compute type of `result_type`.
struct NormProblem {
  Tensor x;
  Tensor weight;
  Tensor bias;
  double eps = 0;
  bool centred = true;
  DType result_type = DType::f32;
};

struct NormResult {
  Tensor y;
  Tensor statistics;  ///< [rows, 2]: the mean (0 if not centred) and 1 / sqrt(variance + eps)
};

struct NormGradients {
  Tensor dx;
  Tensor dweight;  ///< in the compute type; undefined without a weight
};

/// Neither extent of x is 0.
class NormKernels {
 public:
  virtual ~NormKernels() = default;

  virtual NormResult forward(const NormProblem& problem) const = 0;
  virtual NormGradients backward(const Tensor& x, const Tensor& weight, bool centred,
                                 const Tensor& statistics, const Tensor& dy) const = 0;
};

}  // namespace blksprs
