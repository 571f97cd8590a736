// A plan while the kernels of planner.cuh work on it.
#pragma once

#include "cuda/attention/plan/pattern_program.cuh"

namespace blksprs::cuda {

struct TileRow {
  uint32_t batch;
  /// Its first row of pairs.
  int top;
};

/// A tile whose mask is still to be worked out.
struct Pending {
  int64_t tile;
  TileRow row;
};

struct Draft {
  /// Element (row, col) of the plan on, for up to this many of each, cut off at the pattern's edge.
  __device__ Rectangle pairs(int row, int col, int height, int width) const {
    height = min(height, row_extent - row);
    width = min(width, col_extent - col);
    return by_keys ? Rectangle{col, row, width, height} : Rectangle{row, col, height, width};
  }

  /// A row of tiles, counted over the batch.
  __device__ TileRow row_at(int64_t n) const {
    return {static_cast<uint32_t>(n / rows_per_batch),
            static_cast<int>(n % rows_per_batch * shape.rows)};
  }

  /// Of `count` tiles from a column on. Those that overhang the pattern are never full.
  /// It is called from many places, and a cold start would spend its time fetching their copies.
  template <class Functions>
  __device__ __attribute__((noinline)) Coverage coverage(TileRow row, int64_t col,
                                                         int count) const {
    if (col * shape.cols >= col_extent) return {false, false};
    const Rectangle tile = pairs(row.top, col * shape.cols, shape.rows, count * shape.cols);
    const Coverage found = program.coverage<Functions>(row.batch, tile);
    return {found.some, found.all && tile.queries * tile.keys == shape.rows * shape.cols * count};
  }

  PatternProgram program;
  TileShape shape;
  bool by_keys;
  int row_extent;
  int col_extent;
  uint32_t rows_per_batch;
  int64_t row_count;
  PlanCapacity* totals;
  // Null while the tiles are only counted.
  PlannedRow* rows = nullptr;
  PlannedTile* tiles = nullptr;
  Pending* pending = nullptr;
  uint64_t* masks = nullptr;
};

}  // namespace blksprs::cuda
