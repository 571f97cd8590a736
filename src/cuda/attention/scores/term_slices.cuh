// The slice of each term that a tile needs, in global memory or in a stage of shared memory.
#pragma once

#include "cuda/attention/scores/lane_pairs.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

template <PlanRows kRows, TileShape kShape>
struct SliceGeometry {
  static constexpr TileShape kPairs = in_pattern(kRows, kShape);

  __device__ static constexpr int length(Place place) {
    if (place == Place::head) return ScoreArguments::kHeadEntries;
    return (place != Place::key ? kPairs.rows : 0) + (place != Place::query ? kPairs.cols : 0);
  }

  /// How far an entry moves over these rows and columns.
  __device__ static constexpr int step(Place place, int down, int across) {
    if (place == Place::distance) return kRows == PlanRows::queries ? down - across : across - down;
    return place == Place::head ? 0 : place == kColPlace<kRows> ? across : down;
  }
  /// The entry of the tile's first pair, in the slice.
  __device__ static constexpr int corner(Place place) {
    return place == Place::distance ? kPairs.cols : 0;
  }

  /// For the tile that starts at a row and a column.
  template <class Score, Place kPlace, class T, int kWord>
  __device__ static const T* start(const Score& score, Term<kPlace, T, kWord>, uint32_t head,
                                   int row, int col) {
    constexpr bool kByQueries = kRows == PlanRows::queries;
    return score.template word<const T*, kWord>() - corner(kPlace) +
           score.entry(kPlace, head, kByQueries ? row : col, kByQueries ? col : row);
  }
};

/// Where a tile's slices lie in a stage, one after the other.
template <class Terms, PlanRows kRows, TileShape kShape>
struct StagedSlices;

template <Place... kPlaces, class... Ts, int... kWords, PlanRows kRows, TileShape kShape>
struct StagedSlices<List<Term<kPlaces, Ts, kWords>...>, kRows, kShape> {
  using Geometry = SliceGeometry<kRows, kShape>;

  template <int kWord>
  static constexpr int kOffset =
      (0 + ... + (kWords < kWord ? Geometry::length(kPlaces) * int{sizeof(Ts)} : 0));
  static constexpr int kBytes = kOffset<1 << 30>;

  /// Calls `copy(offset in the stage, source, bytes)` for each.
  template <class Score, class Copy>
  __device__ static void for_each(const Score& score, uint32_t head, int row, int col, Copy copy) {
    (copy(kOffset<kWords>, Geometry::start(score, Term<kPlaces, Ts, kWords>(), head, row, col),
          Geometry::length(kPlaces) * sizeof(Ts)),
     ...);
  }

  /// The `Value` that starts `first + step` entries into a term's slice. Values with an equal step,
  /// which is a constant, share their load.
  template <class Value, Place kPlace, class T, int kWord>
  __device__ Value read(Term<kPlace, T, kWord>, int first, int step) const {
    return tile::shared_at<Value>(stage + first * sizeof(T) +
                                  (kOffset<kWord> + step * int{sizeof(T)}));
  }

  uint32_t stage;
};

/// The same where they are, for kernels that have no room. Each load may then wait for L2.
template <class Score, PlanRows kRows, TileShape kShape>
struct GlobalSlices {
  template <class Value, class Term>
  __device__ Value read(Term term, int first, int step) const {
    const auto* entry = SliceGeometry<kRows, kShape>::start(score, term, head, row, col) + first;
    return tile::load_constant(reinterpret_cast<const Value*>(entry + step));
  }

  const Score& score;
  uint32_t head;
  int row;
  int col;
};

}  // namespace blksprs::cuda
