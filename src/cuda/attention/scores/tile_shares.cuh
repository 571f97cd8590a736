// What a warp's 16 rows add to the gradients of a score's terms, its bias, and the tables that
// it looks up for each pair. Each sums as much as it can in registers, before it adds to memory.
// Only terms can go by keys.
#pragma once

#include "cuda/attention/scores/bias_tile.cuh"

namespace blksprs::cuda {

/// A sum's start, which the compiler can drop from the first addition.
constexpr float kNothing = -0.0F;

/// Sums the first `kCount` values with those of the lane that differs in `bit`. The lower lane is
/// left with the first half of the sums, and the upper with the second.
template <int kCount, int kRoom>
__device__ void sum_and_halve(float (&values)[kRoom], int bit) {
  const bool is_upper = (tile::lane_index() & bit) != 0;
#pragma unroll
  for (int n = 0; n < kCount / 2; ++n) {
    const float low = values[n];
    const float high = values[n + kCount / 2];
    values[n] = (is_upper ? high : low) + __shfl_xor_sync(kAllLanes, is_upper ? low : high, bit);
  }
}

struct NoShare {
  __device__ void begin_tile() {}
  template <class Score, class Pairs>
  __device__ void end_tile(const Score&, const Pairs&) {}
  template <class Score>
  __device__ void end_row(const Score&, uint32_t, int) {}
};

template <PlanRows kRows, int kCols, Place kPlace, int kWord>
struct TileShare;

template <PlanRows kRows, int kCols, Place kPlace, int kWord>
requires(kPlace == Place::head ||
         kPlace == kRowPlace<kRows>) struct TileShare<kRows, kCols, kPlace, kWord> : NoShare {
  __device__ void add(const ScoreArguments&, float share, int64_t, int r, int) {
    totals[r] += share;
  }

  template <class Score>
  __device__ void end_row(const Score& score, uint32_t head, int first_row) {
    using Tile = tile::Accumulator<16, kCols>;
    constexpr int kLanes = kPlace == Place::head ? kWarpSize : 4;
    for (int r = 0; r < 2; ++r) {
      const float total = reduce_lanes<kLanes>(totals[r], Plus());
      const int row = first_row + Tile::row(r);
      if (tile::lane_index() % kLanes == 0)
        sums_of<float, kWord>(score).add(score.entry(kPlace, head, row, row), total);
    }
  }

  float totals[2] = {};
};

template <PlanRows kRows, int kCols, Place kPlace, int kWord>
requires(kPlace == kColPlace<kRows>) struct TileShare<kRows, kCols, kPlace, kWord> : NoShare {
  static_assert(kCols <= 64);

  __device__ void begin_tile() {
    for (float& total : totals) total = kNothing;
  }
  __device__ void add(const ScoreArguments&, float share, int64_t, int, int c) {
    totals[c] += share;
  }

  template <class Score, class Pairs>
  __device__ void end_tile(const Score& score, const Pairs& pairs) {
    sum_and_halve<16>(totals, 16);
    sum_and_halve<8>(totals, 8);
    sum_and_halve<4>(totals, 4);
    const int col = 2 * tile::lane_index();
    const TilePlace& place = pairs.place();
    const int64_t entry = score.entry(kPlace, place.head, place.col, place.col) + col;
    for (int n = 0; n < 2 && col < kCols; ++n)
      sums_of<float, kWord>(score).add(entry + n, totals[n]);
  }

  float totals[16];
};

/// With g the lane's first row and s = first_col + c % 2, the value (r, c) lies at the distance
/// g - s + 8 (1 - m) from the tile's corner, where m = c / 2 + 1 - r. By keys the sign turns.
template <PlanRows kRows, int kCols, int kWord>
struct TileShare<kRows, kCols, Place::distance, kWord> : NoShare {
  static_assert(kCols <= 64);
  static constexpr int kSteps = kCols / 8 + 1;

  __device__ void begin_tile() {
    for (auto& pair : totals) pair[0] = pair[1] = kNothing;
  }
  __device__ void add(const ScoreArguments&, float share, int64_t, int r, int c) {
    totals[c / 2 + 1 - r][c % 2] += share;
  }

  template <class Score, class Pairs>
  __device__ void end_tile(const Score& score, const Pairs& pairs) {
    const int lane = tile::lane_index();
    // Each lane fetches from the row s further down, so that its sum m has g + 8 (1 - m).
    float sums[12];
    for (float& sum : sums) sum = kNothing;
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int giver = lane + 4 * (2 * (lane % 4) + e);
      float last = 0;
#pragma unroll
      for (int m = 0; m <= kSteps; ++m) {
        const float next = m < kSteps ? __shfl_sync(kAllLanes, totals[m % kSteps][e], giver) : 0;
        sums[m] += giver < kWarpSize ? next : last;
        last = next;
      }
    }
    sum_and_halve<12>(sums, 2);
    sum_and_halve<6>(sums, 1);
    const auto [head, row, col, next_col] = pairs.place();
    constexpr bool kByQueries = kRows == PlanRows::queries;
    const int64_t corner =
        score.entry(Place::distance, head, kByQueries ? row : col, kByQueries ? col : row);
#pragma unroll
    for (int n = 0; n < 3; ++n) {
      const int m = 3 * (lane % 4) + n;
      const int down = lane / 4 + 8 * (1 - m);
      if (m <= kSteps)
        sums_of<float, kWord>(score).add(corner + (kByQueries ? down : -down), sums[n]);
    }
  }

  float totals[kSteps][2];
};

template <int kCols, int kWord>
struct TileShare<PlanRows::queries, kCols, Place::pair, kWord> : NoShare {
  template <class Score>
  __device__ void add(const Score& score, float share, int64_t offset, int r, int) {
    if constexpr (Score::kTraits.is_heavy) return add_by_call(score, runs[r], share, offset);
    runs[r].add(sums_of<float, kWord>(score), offset, share);
  }
  template <class Score>
  __device__ __noinline__ static void add_by_call(const Score& score, Run<float>& run, float share,
                                                  int64_t offset) {
    run.add(sums_of<float, kWord>(score), offset, share);
  }
  template <class Score>
  __device__ void end_row(const Score& score, uint32_t, int) {
    for (const Run<float>& run : runs) run.end(sums_of<float, kWord>(score));
  }

  Run<float> runs[2];
};

template <int kCols, int kWord>
struct TileShare<PlanRows::queries, kCols, Place::bias, kWord> : NoShare {
  __device__ void add(const ScoreArguments&, float share, int64_t, int r, int c) {
    shares.values[r][c] = share;
  }

  template <class Score, class Pairs>
  __device__ void end_tile(const Score& score, const Pairs& pairs) {
    using Bias = typename Score::Bias;
    const BiasQuarters<kCols> quarters(pairs, score.dbias_offsets);
    if (!score.dbias_is_shared) {
      return for_each_run(
          shares, quarters, static_cast<Bias*>(score.dbias),
          [](Bias* at, const Pack<Bias, 8>& x) { *reinterpret_cast<Pack<Bias, 8>*>(at) = x; });
    }
    for_each_run(shares, quarters, static_cast<float*>(score.dbias),
                 [](float* at, const Pack<float, 8>& x) {
                   for (int n = 0; n < 8; n += 4)
                     tile::atomic_add(reinterpret_cast<float4*>(at + n),
                                      {x[n], x[n + 1], x[n + 2], x[n + 3]});
                 });
  }

  tile::Accumulator<16, kCols> shares{tile::Unset{}};
};

/// Two lookups may add to one table, and each needs a type of its own.
template <PlanRows kRows, int kCols, Place kPlace, int kIndex, int kWord>
struct IndexedShare : TileShare<kRows, kCols, kPlace, kWord> {};

/// Those of all a score's targets, over one row of tiles.
template <PlanRows kRows, int kCols, class Targets>
struct TileShares;

template <PlanRows kRows, int kCols, Place... kPlaces, int... kIndices, int... kWords>
struct TileShares<kRows, kCols, List<Target<kPlaces, kIndices, kWords>...>>
    : IndexedShare<kRows, kCols, kPlaces, kIndices, kWords>... {
  __device__ void begin_tile() {
    (IndexedShare<kRows, kCols, kPlaces, kIndices, kWords>::begin_tile(), ...);
  }

  template <class Score, class Scored>
  __device__ void add(const Score& score, const Scored& scored, float ds, bool sees, int r, int c) {
    (IndexedShare<kRows, kCols, kPlaces, kIndices, kWords>::add(
         score, sees ? ds * scored.partials[kIndices].slope : 0, scored.partials[kIndices].offset,
         r, c),
     ...);
  }

  template <class Score, class Pairs>
  __device__ void end_tile(const Score& score, const Pairs& pairs) {
    (IndexedShare<kRows, kCols, kPlaces, kIndices, kWords>::end_tile(score, pairs), ...);
  }

  template <class Score>
  __device__ void end_row(const Score& score, uint32_t head, int first_row) {
    (IndexedShare<kRows, kCols, kPlaces, kIndices, kWords>::end_row(score, head, first_row), ...);
  }
};

}  // namespace blksprs::cuda
