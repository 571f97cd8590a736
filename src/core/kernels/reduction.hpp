#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// max and min propagate NaN.
enum class ReduceOp { sum, max, min };

class ReductionKernels {
 public:
  virtual ~ReductionKernels() = default;

  /// Reduces x [outer, extent, inner] to [outer, inner], in x's compute type.
  virtual Tensor reduce(ReduceOp op, const Tensor& x) const = 0;
};

}  // namespace blksprs
