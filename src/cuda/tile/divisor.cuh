// A GPU has no instruction that divides integers. Its stand-in takes over a hundred clocks, which
// shows in kernels with short tasks. A product with a number from the host takes three steps.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// By the method of Granlund and Montgomery, which is exact for all numbers of 32 bits.
class Divisor {
 public:
  /// From 1 to 2³¹.
  constexpr Divisor(int64_t value = 1) : value_(static_cast<uint32_t>(value)) {
    while (int64_t{1} << shift_ < value) ++shift_;
    const uint64_t excess = (uint64_t{1} << shift_) - value_;
    factor_ = static_cast<uint32_t>((excess << 32) / std::max(value_, 1U) + 1);
  }

  constexpr uint32_t value() const { return value_; }

  friend constexpr uint32_t operator/(uint32_t n, const Divisor& by) {
    return static_cast<uint32_t>(((uint64_t{n} * by.factor_ >> 32) + n) >> by.shift_);
  }
  friend constexpr uint32_t operator%(uint32_t n, const Divisor& by) {
    return n - n / by * by.value_;
  }

 private:
  uint32_t value_;
  uint32_t factor_ = 0;
  uint32_t shift_ = 0;
};

}  // namespace blksprs::cuda
