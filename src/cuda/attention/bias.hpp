// A bias and its gradient in the form that kernels address: in whole quarters of 8×8, with aligned
// rows.
#pragma once

#include "blksprs/blksprs_tensor.hpp"

namespace blksprs::cuda {

/// The bias itself, or a copy in that form. It may be undefined.
AnyTensor addressable_bias(const AnyTensor& bias);

class BiasGradient {
 public:
  /// For the `dbias` of ScoreGradients, which may be undefined.
  explicit BiasGradient(const Tensor& dbias);

  const Tensor& for_kernels() const { return staged_; }
  /// Leaves what the kernels have added in `dbias`.
  void finish() const;

 private:
  Tensor dbias_;
  Tensor staged_;
};

}  // namespace blksprs::cuda
