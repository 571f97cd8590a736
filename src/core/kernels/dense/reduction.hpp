#pragma once

#include <optional>

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/reduction.cuh"

namespace blksprs {

class ReductionKernels {
 public:
  virtual ~ReductionKernels() = default;

  /// Reduces x [outer, extent, inner] to [outer, inner]. It computes in x's compute type, which is
  /// also the result's unless another is given.
  virtual Tensor reduce(ReduceOp op, const Tensor& x, std::optional<DType> result = {}) const = 0;
  /// The same for the means, in x's floating type. They are finite even where the sums are not.
  virtual Tensor mean(const Tensor& x) const;
};

/// The sum of each column of a matrix that is not empty, in its compute type.
Tensor column_sums(const Tensor& matrix);

}  // namespace blksprs
