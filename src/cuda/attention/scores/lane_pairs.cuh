// Which pair of a query and a key each of a lane's values belongs to.
#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/attention/scores/score.cuh"
#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

/// Where a warp's tile starts, in the rows and columns of its plan. It may overhang the matrix.
struct TilePlace {
  uint32_t head;
  int row;
  int col;
  /// Of the row's next tile; negative if there is none. Only a bias needs it.
  int next_col = -1;
};

template <class Score, PlanRows kRows, int kCols>
class LanePairs {
 public:
  using Tile = tile::Accumulator<16, kCols>;
  static constexpr bool kByQueries = kRows == PlanRows::queries;

  /// The value at (r, c), for the score's `fast`. Outside the matrix it is a pair on the edge.
  struct Pair : PairVariables<float>, Unchecked {
    template <class Term>
    __device__ auto operator()(Term term) const {
      return pairs.read(term, r, c);
    }

    const LanePairs& pairs;
    int r;
    int c;
  };

  __device__ LanePairs(const Score& score, TilePlace place) : score_(score), place_(place) {}

  __device__ auto scored(float product, float bias, int r, int c) const {
    const int row = min(place_.row + Tile::row(r), rows() - 1);
    const int col = min(place_.col + Tile::first_col() + Tile::col_step(c), cols() - 1);
    Pair pair{
        {score_, place_.head, kByQueries ? row : col, kByQueries ? col : row}, {}, *this, r, c};
    pair.score = product * score_.scale.as();
    pair.bias = bias;
    return score_.fast(pair);
  }

  /// Asks L1 for the tile's terms, while its products are still being summed.
  __device__ void prefetch() const { prefetch(typename Score::Terms()); }

  /// Of the 16×16 part at a column of the plan, if its quarter (r, c) lies inside the matrix and is
  /// stored; else -1.
  __device__ int64_t offset_of_part(const PairOffsets& offsets, int col, int r, int c) const {
    if (place_.row + 8 * r >= rows() || col < 0 || col + 8 * c >= cols()) return -1;
    return kByQueries ? offsets(place_.head, place_.row, col)
                      : offsets(place_.head, col, place_.row);
  }

  __device__ const TilePlace& place() const { return place_; }

 private:
  static constexpr Place kRowPlace = kByQueries ? Place::query : Place::key;
  static constexpr Place kColPlace = kByQueries ? Place::key : Place::query;

  __device__ int rows() const { return kByQueries ? score_.queries : score_.keys; }
  __device__ int cols() const { return kByQueries ? score_.keys : score_.queries; }

  /// How far a term's entry moves over these rows and columns.
  __device__ static constexpr int step(Place place, int down, int across) {
    if (place == Place::distance) return kByQueries ? down - across : across - down;
    return place == kRowPlace ? down : place == kColPlace ? across : 0;
  }

  /// A term's entry for a pair of the tile.
  template <Place kPlace, class T, int kWord>
  __device__ const T* address(Term<kPlace, T, kWord>, int down, int across) const {
    const int row = place_.row + down;
    const int col = place_.col + across;
    return score_.template word<const T*, kWord>() +
           score_.entry(kPlace, place_.head, kByQueries ? row : col, kByQueries ? col : row);
  }

  /// Values that share an entry share the load, which the compiler sees from the constant steps.
  template <Place kPlace, class T, int kWord>
  __device__ T read(Term<kPlace, T, kWord> term, int r, int c) const {
    const T* first = address(term, Tile::row(0), Tile::first_col());
    if constexpr (kPlace == kColPlace) {
      return tile::load_constant(
          reinterpret_cast<const Pack<T, 2>*>(first + Tile::col_step(c / 2 * 2)))[c % 2];
    } else {
      return tile::load_constant(first + step(kPlace, 8 * r, Tile::col_step(c)));
    }
  }

  template <class... Terms>
  __device__ void prefetch(List<Terms...>) const {
    (prefetch(Terms()), ...);
  }

  /// The lanes are spread along the tile's diagonal from bottom left to top right.
  template <Place kPlace, class T, int kWord>
  __device__ void prefetch(Term<kPlace, T, kWord> term) const {
    const int lane = tile::lane_index();
    tile::prefetch_to_l1(address(term, 15 - lane / 2, lane * (kCols - 1) / (kWarpSize - 1)));
  }

  const Score& score_;
  TilePlace place_;
};

}  // namespace blksprs::cuda
