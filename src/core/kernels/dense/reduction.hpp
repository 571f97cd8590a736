#pragma once

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/reduction.cuh"

namespace blksprs {

class ReductionKernels {
 public:
  virtual ~ReductionKernels() = default;

  /// Reduces x [outer, extent, inner] to [outer, inner], in x's compute type.
  virtual Tensor reduce(ReduceOp op, const Tensor& x) const = 0;
};

/// The sum of each column of a matrix that is not empty, in its compute type.
Tensor column_sums(const Tensor& matrix);

}  // namespace blksprs
