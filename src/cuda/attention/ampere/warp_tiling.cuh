// How the mma.sync kernels share out a row of tiles.
#pragma once

#include "cuda/attention/scores/rules.cuh"

namespace blksprs::cuda {

/// A block's warps share kRows rows of the plan evenly, and visit kCols columns at a time.
template <int kTileRows, int kTileCols, int kWarpCount, class ScoreRule = PlainRule>
struct Tiling {
  using Rule = ScoreRule;
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr TileShape kShape{kRows, kCols};
  static constexpr int kWarps = kWarpCount;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kWarpRows = kRows / kWarps;
  /// About how many blocks a multiprocessor holds.
  static constexpr int kResident = 256 / kRows;
};

}  // namespace blksprs::cuda
