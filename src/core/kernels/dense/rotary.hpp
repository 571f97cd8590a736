#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// The n-th of `pairs` pairs turns by direction × (position + offset) × base^(-n / pairs).
struct Rotation {
  int64_t offset;
  double base;
  int64_t pairs;
  bool interleaved;
  /// 1 or -1.
  double direction = 1;
};

class RotaryKernels {
 public:
  virtual ~RotaryKernels() = default;

  /// x is floating and not empty. Integer `positions` broadcast to all its axes but the last; if
  /// they are undefined, they count along the axis before that.
  virtual Tensor rotate(const Tensor& x, const Tensor& positions,
                        const Rotation& rotation) const = 0;
};

}  // namespace blksprs
