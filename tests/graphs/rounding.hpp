// Measures how ill-conditioned a computation is, by imitating rounding on a small scale.
#pragma once

#include <limits>

#include "blksprs/blksprs.hpp"

namespace blksprs::testing::graphs {

/// Below this a type's rounding errors stop shrinking with the value.
constexpr double smallest_normal(DType dtype) {
  return dtype == DType::f16 ? 0x1p-14 : std::numeric_limits<float>::min();
}

/// Moves each element, and each element of its gradient, up or down by a share of its size.
class Rounding {
 public:
  static constexpr double kShare = 1e-7;

  /// Moves nothing.
  Rounding() = default;
  /// Each trial, from 1 on, moves them differently.
  Rounding(DType dtype, int trial) : dtype_(dtype), trial_(trial) {}

  Tensor operator()(const Tensor& x) const {
    if (trial_ == 0) return x;
    return attach_gradient(moved(x.detach()), {x},
                           [*this](const Tensor& dy) { return std::vector{moved(dy)}; });
  }

 private:
  /// As in rounding, the direction depends on the value alone. So ties stay ties.
  Tensor moved(const Tensor& x) const {
    const Tensor size = maximum(abs(x), smallest_normal(dtype_));
    const Tensor up = sin(log(abs(x)) * (1e4 + 997 * trial_) + trial_) > 0;
    const Tensor step = where(up, size, -size) * kShare;
    return where((x == 0) | (size == std::numeric_limits<double>::infinity()), x, x + step);
  }

  DType dtype_ = DType::f64;
  int trial_ = 0;
};

}  // namespace blksprs::testing::graphs
