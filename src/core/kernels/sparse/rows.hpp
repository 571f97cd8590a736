#pragma once

#include "blksprs/pattern.hpp"
#include "blksprs/tensor.hpp"
#include "core/kernels/dense/reduction.hpp"

namespace blksprs {

/// Along the rows of a sparse tensor's floating values. Padding takes no part, and comes out zero.
class SparseRowKernels {
 public:
  virtual ~SparseRowKernels() = default;

  /// The sum or max of each row, [batch, rows] in the compute type; 0 or -∞ for an empty one.
  virtual Tensor reduce(ReduceOp op, const Tensor& values, const Layout& layout) const = 0;
  /// Over the entries that `pattern`, which fits the layout, shows; over all if it is undefined.
  virtual Tensor softmax(const Tensor& values, const Layout& layout,
                         const Pattern& pattern) const = 0;
  /// dx, from the result y. An entry where y is 0, as a hidden one is, takes no part.
  virtual Tensor softmax_backward(const Tensor& y, const Tensor& dy,
                                  const Layout& layout) const = 0;
};

}  // namespace blksprs
