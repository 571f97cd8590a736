#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// One AdamW step:
///   m = beta1 m + (1 - beta1) g,  v = beta2 v + (1 - beta2) g²,
///   p = decay p - step_size m / (sqrt(v) / root_correction + eps).
struct AdamStep {
  double beta1;
  double beta2;
  double eps;
  double decay;
  double step_size;
  double root_correction;
};

class OptimizerKernels {
 public:
  virtual ~OptimizerKernels() = default;

  /// Updates the contiguous `parameter`, `m` and `v` in place. The moments are in the compute type.
  virtual void adamw(const Tensor& parameter, const Tensor& grad, const Tensor& m, const Tensor& v,
                     const AdamStep& step) const = 0;
};

}  // namespace blksprs
