// Calls a score's fast form on the values of a warp's tile, with its terms from the tile's slices.
#pragma once

#include "cuda/attention/scores/lane_pairs.cuh"
#include "cuda/attention/scores/term_slices.cuh"

namespace blksprs::cuda {

template <class Score, PlanRows kRows, TileShape kShape, class Slices>
class TileScorer {
  using Geometry = SliceGeometry<kRows, kShape>;
  using Tile = tile::Accumulator<16, kShape.cols>;
  static constexpr int kSteady = Score::kTraits.steady_indices;

 public:
  /// The bounds of the steady indices over the warp's tile.
  using Steady = std::array<IntegerBounds, std::max(kSteady, 1)>;

  __device__ TileScorer(const Score& score, const LanePairs<kRows, kShape.cols>& pairs,
                        const Slices& slices, int first_row)
      : score_(score), pairs_(pairs), slices_(slices), first_row_(first_row) {
    if constexpr (kSteady > 0) {
      Region region(*this);
      steady_ = score.bound_indices(region);
    }
  }

  /// Whether each steady index has one value. All lanes agree.
  __device__ bool is_steady() const {
    bool are_points = true;
    for (int n = 0; n < kSteady; ++n) are_points &= steady_[n].is_point();
    return are_points;
  }

  /// A function `(product, bias, r, c)` that gives a Scored.
  template <bool kIsSteady>
  __device__ auto form() const {
    return [this](float product, float bias, int r, int c) {
      Pair pair{pairs_.variables(r, c), {}, {product, score_.scale.as()}, *this, steady_, r, c};
      pair.bias = bias;
      if constexpr (kIsSteady && kSteady > 0) {
        return score_.fast_where_steady(pair);
      } else {
        return score_.fast(pair);
      }
    };
  }

 private:
  /// The entry of a pair of the warp's tile, in a slice.
  __device__ int entry(Place place, int down, int across) const {
    return Geometry::corner(place) + Geometry::step(place, first_row_ + down, across);
  }

  struct Pair : PairVariables<float>, Unchecked {
    template <Place kPlace, class T, int kWord>
    __device__ T operator()(Term<kPlace, T, kWord> term) const {
      const int first = of.entry(kPlace, Tile::row(0), Tile::first_col());
      if constexpr (kPlace == kColPlace<kRows>) {
        return of.slices_.template read<Pack<T, 2>>(term, first, Tile::col_step(c / 2 * 2))[c % 2];
      } else {
        return of.slices_.template read<T>(term, first,
                                           Geometry::step(kPlace, 8 * r, Tile::col_step(c)));
      }
    }

    Scaled score;
    const TileScorer& of;
    const Steady& steady;
    int r;
    int c;
  };

  struct Region {
    __device__ explicit Region(const TileScorer& of) : of(of) {
      const auto first = of.pairs_.variables_at(0, 0);
      const auto last = of.pairs_.variables_at(15, kShape.cols - 1);
      batch = {first.batch, first.batch};
      head = {first.head, first.head};
      query = {first.query, last.query};
      key = {first.key, last.key};
    }

    /// The lanes share out the entries, and compare them in 32 bits.
    template <Place kPlace, class T, int kWord>
    __device__ IntegerBounds operator()(Term<kPlace, T, kWord> term) const {
      constexpr int kFar = 1 << 30;
      constexpr int kSpan =
          Geometry::step(kPlace, 15, 0) - Geometry::step(kPlace, 0, kShape.cols - 1);
      constexpr int kCount = std::max(kSpan, -kSpan) + 1;
      const int lowest = kSpan < 0 ? of.entry(kPlace, 15, 0) : of.entry(kPlace, 0, kShape.cols - 1);
      int least = kFar;
      int most = -kFar;
#pragma unroll
      for (int n = 0; n < kCount; n += kWarpSize) {
        const int own = min(n + tile::lane_index(), kCount - 1);
        const i64 value = of.slices_.template read<T>(term, lowest + own, 0);
        const auto narrow = static_cast<int>(min(max(value, i64{-kFar}), i64{kFar}));
        least = min(least, narrow);
        most = max(most, narrow);
      }
      least = __reduce_min_sync(kAllLanes, least);
      most = __reduce_max_sync(kAllLanes, most);
      return least > -kFar && most < kFar ? IntegerBounds{least, most} : IntegerBounds::unknown();
    }

    const TileScorer& of;
    IntegerBounds batch;
    IntegerBounds head;
    IntegerBounds query;
    IntegerBounds key;
  };

  const Score& score_;
  const LanePairs<kRows, kShape.cols>& pairs_;
  const Slices& slices_;
  int first_row_;
  Steady steady_;
};

}  // namespace blksprs::cuda
