#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// Softmax along the middle axis of [outer, extent, inner], and its loss on logits [rows, classes].
/// No extent is 0.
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
  /// Writes the logits' gradient, from that of each row's loss, to `dlogits`. Those are contiguous,
  /// and may be the logits themselves. Returns the losses if they are wanted, and else nothing.
  virtual Tensor cross_entropy_backward(const Tensor& logits, const Tensor& targets,
                                        int64_t ignored, const Tensor& dlosses,
                                        const Tensor& dlogits, bool wants_losses) const = 0;
};

}  // namespace blksprs
