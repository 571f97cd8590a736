#pragma once

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/rotary.cuh"

namespace blksprs {

class RotaryKernels {
 public:
  virtual ~RotaryKernels() = default;

  /// x is floating and not empty. Integer `positions` broadcast to all its axes but the last; if
  /// they are undefined, they count along the axis before that.
  virtual Tensor rotate(const Tensor& x, const Tensor& positions,
                        const Rotation& rotation) const = 0;
};

}  // namespace blksprs
