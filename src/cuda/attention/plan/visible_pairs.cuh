// A warp's ways through the visible pairs of one row or column of a plan's matrix.
//
// Each is a function `walk(visit, is_done)`, which calls `visit(the pair's other index)` in every
// lane and in a fixed order. It ends early if `is_done()` holds after a tile.
#pragma once

#include "cuda/attention/plan/schedule.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

struct VisiblePairs {
  /// The row of tiles that holds a row of the matrix. Plans are sorted by length, so it is sought.
  __device__ Task task_of(uint32_t head, int row) const {
#pragma unroll 1
    for (uint32_t first = 0;; first += kWarpSize) {
      const Task own = schedule.task_or_empty(head, first + tile::lane_index());
      if (const uint32_t lanes = __ballot_sync(kAllLanes, own.row == row / shape.rows))
        return schedule.task(head, first + __ffs(lanes) - 1);
    }
  }

  /// Through the tiles of `task`, which holds the row.
  __device__ auto along_row(const Task& task, int row) const {
    return [*this, task, row](auto visit, auto is_done) {
      const uint64_t inside = shape.cols < 64 ? (1ULL << shape.cols) - 1 : ~0ULL;
#pragma unroll 1
      for (int step = 0; step < task.tile_count && !is_done(); ++step) {
        const PlannedTile tile = task.tile(step);
#pragma unroll 1
        for (int n = 0; n < shape.words_per_row(); ++n) {
          uint64_t bits = schedule.mask_word(tile, shape, row % shape.rows, n) & inside;
          for (; bits != 0; bits &= bits - 1)
            visit(tile.col * shape.cols + 64 * n + __ffsll(bits) - 1);
        }
      }
    };
  }

  /// Each lane searches another row of tiles for the column.
  __device__ auto down_column(uint32_t head, int col) const {
    const uint32_t across = static_cast<uint32_t>(col) / shape.cols;
    const uint32_t within = col - across * shape.cols;
    return [*this, head, across, within](auto visit, auto is_done) {
#pragma unroll 1
      for (uint32_t first = 0; first < schedule.rows_per_head(); first += kWarpSize) {
        const Task own = schedule.task_or_empty(head, first + tile::lane_index());
        const int32_t own_mask = mask_at(own, across);
        uint32_t lanes = __ballot_sync(kAllLanes, own_mask != PlannedTile::kHidden);
        for (; lanes != 0; lanes &= lanes - 1) {
          const int top = __shfl_sync(kAllLanes, own.row, __ffs(lanes) - 1) * shape.rows;
          const PlannedTile tile{0, __shfl_sync(kAllLanes, own_mask, __ffs(lanes) - 1)};
#pragma unroll 1
          for (int row = 0; row < shape.rows; ++row) {
            if (schedule.mask_word(tile, shape, row, within / 64) >> within % 64 & 1)
              visit(top + row);
          }
          if (is_done()) return;
        }
      }
    };
  }

  const Schedule& schedule;
  TileShape shape;

 private:
  /// That of the task's tile in a column of tiles, or kHidden.
  __device__ static int32_t mask_at(const Task& task, int col) {
    int low = 0;
    for (int high = task.tile_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (task.tile(middle).col <= col ? low : high) = middle;
    }
    return task.tile(low).col == col ? task.tile(low).mask : PlannedTile::kHidden;
  }
};

}  // namespace blksprs::cuda
