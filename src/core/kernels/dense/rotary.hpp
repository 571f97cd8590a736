#pragma once

#include <cmath>

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/rotary.cuh"

namespace blksprs {

inline double frequency_of(const Rotation& rotation, int64_t pair) {
  const auto n = static_cast<double>(pair);
  return rotation.slowing(std::pow(rotation.base, -n / static_cast<double>(rotation.pairs)), n);
}

class RotaryKernels {
 public:
  virtual ~RotaryKernels() = default;

  /// x is floating and not empty. Integer `positions` broadcast to all its axes but the last; if
  /// they are undefined, they count along the axis before that. Contiguous `frequencies` in f64, if
  /// they are defined, replace those of the rotation.
  virtual Tensor rotate(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
                        const Rotation& rotation) const = 0;
};

}  // namespace blksprs
