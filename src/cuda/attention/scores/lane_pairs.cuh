// Which pair of a query and a key each of a lane's values belongs to.
#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/attention/scores/terms.cuh"
#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

/// Where a warp's tile starts, in the rows and columns of its plan. It may overhang the matrix.
struct TilePlace {
  uint32_t head;
  int row;
  int col;
  /// Of the row's next tile; negative if there is none.
  int next_col;
};

template <PlanRows kRows, int kCols>
class LanePairs {
 public:
  using Tile = tile::Accumulator<16, kCols>;
  static constexpr bool kByQueries = kRows == PlanRows::queries;

  __device__ LanePairs(const TermsView<float>& terms, TilePlace place)
      : place_(place),
        rows_(kByQueries ? terms.queries : terms.keys),
        cols_(kByQueries ? terms.keys : terms.queries) {}

  /// Calls `f(value, r, query, key)`. Outside the matrix it names a pair on its edge.
  template <class F>
  __device__ void for_each(Tile& tile, F f) const {
#pragma unroll
    for (int c = 0; c < Tile::kLaneCols; ++c) {
      const int col =
          min(static_cast<uint32_t>(place_.col + Tile::first_col() + Tile::col_step(c)), cols_ - 1);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int row = min(place_.row + Tile::row(r), rows_ - 1);
        f(tile.values[r][c], r, kByQueries ? row : col, kByQueries ? col : row);
      }
    }
  }

  /// Calls `f(value, r, distance)`, with ALiBi's distance.
  template <class F>
  __device__ void for_each_distance(Tile& tile, F f) const {
    const auto first = static_cast<float>(place_.row + Tile::row(0) + (cols_ - rows_) - place_.col -
                                          Tile::first_col());
    tile.for_each(
        [&](float& x, int r, int c) { f(x, r, fabsf(first + (8 * r - Tile::col_step(c)))); });
  }

  /// Of the 16×16 part at a column of the plan, if its quarter (r, c) lies inside the matrix and is
  /// stored; else -1.
  __device__ int64_t offset_of_part(const PairOffsets& offsets, int col, int r, int c) const {
    if (place_.row + 8 * r >= rows_ || col < 0 || col + 8 * c >= cols_) return -1;
    return kByQueries ? offsets(place_.head, place_.row, col)
                      : offsets(place_.head, col, place_.row);
  }

  __device__ const TilePlace& place() const { return place_; }

 private:
  TilePlace place_;
  int rows_;
  int cols_;
};

}  // namespace blksprs::cuda
