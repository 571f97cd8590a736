// The plan of a pattern whose tensors are on the GPU, without a visit to the host. Its memory is
// sized by a bound. Each tile is judged absent, partial or full from the pattern's terms; partial
// ones get a mask, which may show that they are absent or full after all.
//
// Tiling: a warp lists a row of tiles, a lane judging every 32nd, and before that runs of 32 and of
// 1,024 tiles, to skip those that are absent. A block then works out one mask, a thread each
// word. Last, a warp finds a row's rank by counting the longer ones.
#pragma once

#include "cuda/attention/plan/draft.cuh"
#include "cuda/attention/plan/functions.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

using tile::lane_index;

/// A warp finds the range of ids in one tile or run, for the ids from `first` on in each sequence
/// of `length`.
template <class = void>
__global__ void plan_id_ranges(const int64_t* ids, int64_t length, int64_t first, int side,
                               int64_t tiles, int64_t count, IdRange* ranges) {
  const int64_t n = item_index() / kWarpSize;
  if (n >= count) return;
  const int levels = IdRange::levels_for(tiles);
  const int64_t span = int64_t{side} << 5 * (n / tiles % levels);
  const int64_t start = first + n % tiles * span;
  IdRange range{INT64_MAX, INT64_MIN};
#pragma unroll 8
  for (int64_t at = start + threadIdx.x % kWarpSize; at < min(start + span, length);
       at += kWarpSize) {
    const int64_t id = ids[n / tiles / levels * length + at];
    range = {min(range.least, id), max(range.most, id)};
  }
  range = {reduce_lanes(range.least, Smaller()), reduce_lanes(range.most, Larger())};
  if (threadIdx.x % kWarpSize == 0) ranges[n] = range;
}

/// The first of `count` places, for the whole warp.
__device__ int64_t claim(int64_t& total, int count) {
  unsigned long long first = 0;
  if (lane_index() == 0) first = atomicAdd(reinterpret_cast<unsigned long long*>(&total), count);
  return __shfl_sync(kAllLanes, first, 0);
}

/// Calls `visit(col, its coverage)` in every lane, for 32 tiles of a row at a time. It looks at 32
/// runs of `kRun` tiles from the `first` on, and passes over runs in which nothing is visible.
template <class Functions, int kRun, class Visit>
__device__ void for_each_candidate(const Draft& draft, int64_t row, int64_t first, Visit visit) {
  const int64_t col = first + lane_index() * kRun;
  if constexpr (kRun == 1) {
    visit(static_cast<int>(col), draft.coverage<FunctionTerms<Functions>>(row, col, 1));
  } else {
    // A few runs are sooner visited than judged.
    const bool are_few = draft.col_extent <= 4 * kRun * draft.shape.cols;
    const bool is_open = are_few ? col * draft.shape.cols < draft.col_extent
                                 : draft.coverage<FunctionTerms<Functions>>(row, col, kRun).some;
    for (uint32_t runs = __ballot_sync(kAllLanes, is_open); runs != 0; runs &= runs - 1)
      for_each_candidate<Functions, kRun / kWarpSize>(draft, row, first + (__ffs(runs) - 1) * kRun,
                                                      visit);
  }
}

template <class Functions>
__global__ void plan_list_tiles(const __grid_constant__ Draft draft) {
  await_last_kernel();
  const int64_t row = item_index() / kWarpSize;
  if (row >= draft.row_count) return;
  const auto along_row = [&](auto visit) {
    constexpr int kRun = kWarpSize * kWarpSize;
    for (int64_t first = 0; first * draft.shape.cols < draft.col_extent; first += kWarpSize * kRun)
      for_each_candidate<Functions, kRun>(draft, row, first, visit);
  };
  int count = 0;
  int partial = 0;
  along_row([&](int, Coverage found) {
    count += __popc(__ballot_sync(kAllLanes, found.some));
    partial += __popc(__ballot_sync(kAllLanes, found.some && !found.all));
  });
  int64_t next_tile = claim(draft.totals->tiles, count);
  int64_t next_mask = claim(draft.totals->partial, partial);
  if (draft.rows == nullptr) return;
  if (lane_index() == 0)
    draft.rows[row] = {next_tile, count, static_cast<int32_t>(row % draft.rows_per_batch)};

  along_row([&](int col, Coverage found) {
    const int64_t tile = place_if(found.some, next_tile);
    const int64_t mask = place_if(found.some && !found.all, next_mask);
    if (found.some)
      draft.tiles[tile] = {col, found.all ? PlannedTile::kFull : static_cast<int32_t>(mask)};
    if (found.some && !found.all) draft.pending[mask] = {tile, row};
  });
}

template <class Functions>
__global__ void plan_fill_masks(const __grid_constant__ Draft draft) {
  await_last_kernel();
  const TileShape shape = draft.shape;
  for (int64_t mask = blockIdx.x; mask < draft.totals->partial; mask += gridDim.x) {
    const Pending pending = draft.pending[mask];
    PlannedTile& tile = draft.tiles[pending.tile];
    int visible = 0;
    for (int word = threadIdx.x; word < shape.mask_words(); word += blockDim.x) {
      const Rectangle line = draft.pairs(
          pending.row % draft.rows_per_batch * shape.rows + word / shape.words_per_row(),
          tile.col * shape.cols + word % shape.words_per_row() * 64, 1, min(shape.cols, 64));
      uint64_t bits = 0;
      if (line.queries > 0 && line.keys > 0) {
        bits =
            draft.program.bits<FunctionTerms<Functions>>(pending.row / draft.rows_per_batch, line) &
            ~uint64_t{0} >> (64 - line.queries * line.keys);
      }
      draft.masks[mask * shape.mask_words() + word] = bits;
      visible += __popcll(bits);
    }
    visible = reduce_row(visible, Plus());
    if (threadIdx.x == 0 && visible == 0) tile.mask = PlannedTile::kHidden;
    if (threadIdx.x == 0 && visible == shape.rows * shape.cols) tile.mask = PlannedTile::kFull;
  }
}

template <class = void>
__global__ void plan_drop_hidden_tiles(const __grid_constant__ Draft draft) {
  await_last_kernel();
  const int64_t n = item_index() / kWarpSize;
  if (n >= draft.row_count) return;
  const PlannedRow row = draft.rows[n];
  PlannedTile* list = draft.tiles + row.first_tile;
  int64_t kept = 0;
  for (int first = 0; first < row.tile_count; first += kWarpSize) {
    const int own = first + lane_index();
    const PlannedTile tile =
        own < row.tile_count ? list[own] : PlannedTile{-1, PlannedTile::kHidden};
    __syncwarp();  // all have read before any writes
    const int64_t place = place_if(tile.mask != PlannedTile::kHidden, kept);
    if (tile.mask != PlannedTile::kHidden) list[place] = tile;
  }
  __syncwarp();
  if (lane_index() == 0) draft.rows[n].tile_count = static_cast<int32_t>(kept);
}

/// Each of the pattern's batch entries gets the rows of the draft's that it equals.
template <class = void>
__global__ void plan_sort_rows(const __grid_constant__ Draft draft,
                               const __grid_constant__ BatchMap equals, int64_t all_rows,
                               PlannedRow* sorted) {
  await_last_kernel();
  const int64_t target = item_index() / kWarpSize;
  if (target >= all_rows) return;
  const int64_t n =
      equals(target / draft.rows_per_batch) * draft.rows_per_batch + target % draft.rows_per_batch;
  const PlannedRow own = draft.rows[n];
  int rank = 0;
  for (int other = lane_index(); other < draft.rows_per_batch; other += kWarpSize) {
    const int count = draft.rows[n - own.row + other].tile_count;
    rank += count > own.tile_count || (count == own.tile_count && other < own.row);
  }
  rank = reduce_lanes(rank, Plus());
  if (lane_index() == 0) sorted[target - own.row + rank] = own;
}

}  // namespace blksprs::cuda
