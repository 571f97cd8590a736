// The part of rotary.hpp that kernels read.
#pragma once

#include "core/runtime/portable.cuh"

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

}  // namespace blksprs
