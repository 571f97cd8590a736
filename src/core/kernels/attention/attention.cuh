// The part of attention.hpp that kernels read.
#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs {

constexpr int64_t kLargestHeadSize = 256;

/// Which random word decides on the weight of (query, key) in head number `head`, counted over the
/// batch. Four pairs share a position: those whose query and key differ only in bit 3. A tensor
/// core thread holds all four, whether it has the scores or their transpose.
struct WeightDraw {
  static constexpr uint64_t position(int64_t head, int64_t queries, int64_t keys, int64_t query,
                                     int64_t key) {
    return (static_cast<uint64_t>(head) * queries + (query & ~8)) * keys + (key & ~8);
  }
  static constexpr int word(int64_t query, int64_t key) {
    return static_cast<int>((query & 8) / 4 + (key & 8) / 8);
  }
};

}  // namespace blksprs
