// Which pair of a query and a key each of a lane's values belongs to.
#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/attention/scores/score.cuh"
#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

template <PlanRows kRows>
constexpr Place kRowPlace = kRows == PlanRows::queries ? Place::query : Place::key;
template <PlanRows kRows>
constexpr Place kColPlace = kRows == PlanRows::queries ? Place::key : Place::query;

/// Where a warp's tile starts, in the rows and columns of its plan. It may overhang the matrix.
struct TilePlace {
  uint32_t head;
  int row;
  int col;
  /// Of the row's next tile; negative if there is none. Only a bias needs it.
  int next_col = -1;
};

template <PlanRows kRows, int kCols>
class LanePairs {
 public:
  using Tile = tile::Accumulator<16, kCols>;
  static constexpr bool kByQueries = kRows == PlanRows::queries;

  __device__ LanePairs(const ScoreArguments& score, TilePlace place)
      : score_(score), place_(place) {}

  /// Of a value. Outside the matrix they are those of a pair on its edge.
  __device__ PairVariables<float> variables(int r, int c) const {
    return variables_at(Tile::row(r), Tile::first_col() + Tile::col_step(c));
  }
  __device__ PairVariables<float> variables_at(int down, int across) const {
    const int row = min(place_.row + down, rows() - 1);
    const int col = min(place_.col + across, cols() - 1);
    return {score_, place_.head, kByQueries ? row : col, kByQueries ? col : row};
  }

  /// Of the 16×16 part at a column of the plan, if its quarter (r, c) lies inside the matrix and is
  /// stored; else -1.
  __device__ int64_t offset_of_part(const PairOffsets& offsets, int col, int r, int c) const {
    if (place_.row + 8 * r >= rows() || col < 0 || col + 8 * c >= cols()) return -1;
    return kByQueries ? offsets(place_.head, place_.row, col)
                      : offsets(place_.head, col, place_.row);
  }

  __device__ const TilePlace& place() const { return place_; }

 private:
  __device__ int rows() const { return kByQueries ? score_.queries : score_.keys; }
  __device__ int cols() const { return kByQueries ? score_.keys : score_.queries; }

  const ScoreArguments& score_;
  TilePlace place_;
};

}  // namespace blksprs::cuda
