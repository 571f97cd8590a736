#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// Along the rows of a matrix [rows, width], with neither extent 0.
class SortingKernels {
 public:
  virtual ~SortingKernels() = default;

  /// i64. Stable in both directions; NaN is the largest, and -0 equals 0.
  virtual Tensor argsort(const Tensor& x, bool descending) const = 0;
  /// In the compute type. With `from_end`, each sum runs to the end of its row.
  virtual Tensor cumsum(const Tensor& x, bool from_end) const = 0;
};

}  // namespace blksprs
