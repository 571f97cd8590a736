// The part of rotary.hpp that kernels read.
#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs {

/// Every scaling blends a frequency with a slower one, by a share that is linear in the frequency
/// or in the pair's number.
struct Slowing {
  constexpr double operator()(double frequency, double pair) const {
    const double share = kept + kept_by_frequency * frequency + kept_by_pair * pair;
    return frequency * (slowest + (1 - slowest) * std::min(std::max(share, 0.0), 1.0));
  }

  double slowest = 1;
  double kept = 0;
  double kept_by_frequency = 0;
  double kept_by_pair = 0;
};

/// The n-th of `pairs` pairs turns by direction × (position + offset) × its frequency, which is
/// base^(-n / pairs) after the slowing.
struct Rotation {
  int64_t offset;
  double base;
  int64_t pairs;
  bool interleaved;
  Slowing slowing{};
  /// The factor on the turned columns.
  double magnitude = 1;
  /// 1 or -1.
  double direction = 1;
};

}  // namespace blksprs
