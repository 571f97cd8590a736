#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// Softmax and its relatives over the rows of a matrix [rows, width], with neither extent 0.
class SoftmaxKernels {
 public:
  virtual ~SoftmaxKernels() = default;

  /// A row of -∞ gives zeros, or -∞ with `logarithm`.
  virtual Tensor forward(const Tensor& x, bool logarithm) const = 0;
  /// dx, from the result y.
  virtual Tensor backward(const Tensor& y, const Tensor& dy, bool logarithm) const = 0;

  /// Each row's loss in the compute type, 0 where its i64 target is `ignored`. Any other target out
  /// of range is an Error.
  virtual Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                               int64_t ignored) const = 0;
  /// The logits' gradient, from that of each row's loss.
  virtual Tensor cross_entropy_backward(const Tensor& logits, const Tensor& targets,
                                        int64_t ignored, const Tensor& dlosses) const = 0;
};

}  // namespace blksprs
