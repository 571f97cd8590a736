#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// No extent is 0.
class SortingKernels {
 public:
  virtual ~SortingKernels() = default;

  /// The first `count` positions, in i64, that sort each row of a matrix. Stable in both
  /// directions; NaN is the largest, and -0 equals 0.
  virtual Tensor argsort(const Tensor& x, bool descending, int64_t count) const = 0;
  /// Along the middle axis of [outer, extent, inner], in x's type or else in i64. With `from_end`,
  /// each sum runs to the end of that axis.
  virtual Tensor cumsum(const Tensor& x, bool from_end) const = 0;
};

}  // namespace blksprs
