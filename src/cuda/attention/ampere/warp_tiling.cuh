// How the mma.sync kernels share out a row of tiles.
#pragma once

#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

/// A block's warps share kRows rows of the plan evenly, and visit kCols columns at a time.
template <class Element, int kHeadSize, int kTileRows, class ScoreType, int kWarpCount>
struct Tiling {
  using T = Element;
  using Score = ScoreType;
  static constexpr int kSize = kHeadSize;
  static constexpr TileShape kShape = mma_tile(kTileRows);
  static constexpr int kRows = kShape.rows;
  static constexpr int kCols = kShape.cols;
  static constexpr int kWarps = kWarpCount;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kWarpRows = kRows / kWarps;
};

}  // namespace blksprs::cuda
