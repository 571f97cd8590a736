#pragma once

#include "cuda/attention/scores/lane_pairs.cuh"

namespace blksprs::cuda {

/// Which of a warp's 16 × kCols weights dropout keeps.
template <class Score, PlanRows kRows, int kCols>
class KeptWeights {
 public:
  __device__ KeptWeights(const Score& score, TilePlace place) : score_(score) {
    if constexpr (Score::kTraits.drops) draw_all(place);
  }

  /// What is left of the value at (r, c). Scaled weights could overflow f16, so forward scales its
  /// sums instead.
  __device__ float unscaled(float x, int r, int c) const {
    return !Score::kTraits.drops || (bits_ >> bit(r, c) & 1) != 0 ? x : 0;
  }
  __device__ float scaled(float x, int r, int c) const {
    return Score::kTraits.drops ? unscaled(x * score_.kept_scale.as(), r, c) : x;
  }

 private:
  using Tile = tile::Accumulator<16, kCols>;
  static_assert(!Score::kTraits.drops || kCols <= 64);

  __device__ static int bit(int r, int c) { return r * Tile::kLaneCols + c; }

  __device__ void draw_all(TilePlace place) {
    constexpr bool kTransposed = kRows == PlanRows::keys;
    // The shuffles show that the lanes agree, so that Philox's keys stay in uniform registers.
    RandomStream random = score_.dropout.random.resolved();
    random = {__shfl_sync(kAllLanes, random.seed, 0), __shfl_sync(kAllLanes, random.offset, 0)};
#pragma unroll 2
    for (int n = 0; n < kCols / 8; ++n) {
      const int c = n / 2 * 4 + n % 2;  // c and c + 2 lie eight columns apart
      const int i = place.row + Tile::row(0);
      const int j = place.col + Tile::first_col() + Tile::col_step(c);
      const RandomWords words =
          draw(score_, random, place.head, kTransposed ? j : i, kTransposed ? i : j);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int down = corner / 2;
        const int across = corner % 2;
        const int word = kTransposed ? WeightDraw::word(8 * across, 8 * down)
                                     : WeightDraw::word(8 * down, 8 * across);
        bits_ |= uint32_t{words[word] >= score_.dropout.threshold} << bit(down, c + 2 * across);
      }
    }
  }

  const Score& score_;
  uint32_t bits_ = 0;
};

}  // namespace blksprs::cuda
