// The plan of a pattern whose tensors are on the GPU, without a visit to the host. Its memory is
// sized by a bound. Each tile is judged absent, partial or full from the pattern's terms; partial
// ones get a mask, which may show that they are absent or full after all.
//
// Tiling: a warp lists a row of tiles, a lane judging every 32nd, and before that runs of 32 and of
// 1,024 tiles, to skip those that are absent. A block then works out one mask, a thread each
// word. Last, a block sorts the rows of a batch entry, by counting those in each class of lengths.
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
  await_last_kernel();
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
__device__ void for_each_candidate(const Draft& draft, TileRow row, int64_t first, Visit visit) {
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
  const int64_t n = item_index() / kWarpSize;
  if (n >= draft.row_count) return;
  const TileRow row = draft.row_at(n);
  const auto along_row = [&](auto visit) {
    constexpr int kRun = kWarpSize * kWarpSize;
    for (int64_t first = 0; first * draft.shape.cols < draft.col_extent; first += kWarpSize * kRun)
      for_each_candidate<Functions, kRun>(draft, row, first, visit);
  };
  // The first 32 visits that find something are kept, so that most rows are judged only once.
  int kept_cols[kWarpSize];
  Coverage kept[kWarpSize];
  int visits = 0;
  int count = 0;
  int partial = 0;
  along_row([&](int col, Coverage found) {
    const uint32_t present = __ballot_sync(kAllLanes, found.some);
    if (present == 0) return;
    count += __popc(present);
    partial += __popc(__ballot_sync(kAllLanes, found.some && !found.all));
    kept_cols[visits % kWarpSize] = col;
    kept[visits++ % kWarpSize] = found;
  });
  int64_t next_tile = claim(draft.totals->tiles, count);
  int64_t next_mask = partial > 0 ? claim(draft.totals->partial, partial) : 0;
  if (draft.rows == nullptr) return;
  if (lane_index() == 0) draft.rows[n] = {next_tile, count, row.top / draft.shape.rows};

  const auto list = [&](int col, Coverage found) {
    const int64_t tile = place_if(found.some, next_tile);
    const int64_t mask = place_if(found.some && !found.all, next_mask);
    if (found.some)
      draft.tiles[tile] = {col, found.all ? PlannedTile::kFull : static_cast<int32_t>(mask)};
    if (found.some && !found.all) draft.pending[mask] = {tile, row};
  };
  if (visits > kWarpSize) return along_row(list);
  for (int visit = 0; visit < visits; ++visit) list(kept_cols[visit], kept[visit]);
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
      const Rectangle line = draft.pairs(pending.row.top + word / shape.words_per_row(),
                                         tile.col * shape.cols + word % shape.words_per_row() * 64,
                                         1, min(shape.cols, 64));
      uint64_t bits = 0;
      if (line.queries > 0 && line.keys > 0) {
        bits = draft.program.bits<FunctionTerms<Functions>>(pending.row.batch, line) &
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

/// One of 256, from the longest down. Lengths in a class differ by at most a sixteenth.
__device__ inline int class_of_length(int tile_count) {
  const int dropped = max(27 - __clz(tile_count), 0);
  return 255 - min(16 * dropped + (tile_count >> dropped), 255);
}

/// Each of the pattern's batch entries gets the rows of the draft's that it equals. Within a class
/// they keep their order, since each warp takes a run of them.
template <class = void>
__global__ void plan_sort_rows(const __grid_constant__ Draft draft,
                               const __grid_constant__ BatchOffsets equals, PlannedRow* sorted) {
  static_assert(kBlockThreads == 256);
  __shared__ uint32_t places[kWarpsPerBlock][kBlockThreads];
  __shared__ uint32_t in_warp[kWarpsPerBlock];
  const int warp = tile::warp_index();
  for (auto& of_warp : places) of_warp[threadIdx.x] = 0;
  await_last_kernel();
  __syncthreads();
  const PlannedRow* rows = draft.rows + equals(blockIdx.x) * draft.rows_per_batch;
  const uint32_t run = round_up(ceil_div(draft.rows_per_batch, kWarpsPerBlock), kWarpSize);
  const auto count_run = [&](auto take) {
    const uint32_t end = min(warp * run + run, draft.rows_per_batch);
    for (uint32_t n = warp * run + lane_index(); n - lane_index() < end; n += kWarpSize) {
      const PlannedRow row = rows[min(n, end - 1)];
      uint32_t& next = places[warp][class_of_length(row.tile_count)];
      const uint32_t alike =
          __match_any_sync(kAllLanes, n < end ? class_of_length(row.tile_count) : -1);
      const uint32_t place = next + __popc(alike & ((1U << lane_index()) - 1));
      __syncwarp();
      if (n < end) take(row, place);
      if (n < end && alike >> lane_index() == 1) next = place + 1;
      __syncwarp();
    }
  };
  count_run([](PlannedRow, uint32_t) {});
  __syncthreads();

  // A thread takes a class, and turns its counts into first places.
  uint32_t count = 0;
  for (const auto& of_warp : places) count += of_warp[threadIdx.x];
  uint32_t end = running_sum(count);
  if (lane_index() == kWarpSize - 1) in_warp[warp] = end;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) end += in_warp[earlier];
  for (int n = kWarpsPerBlock - 1; n >= 0; --n)
    places[n][threadIdx.x] = end -= places[n][threadIdx.x];
  __syncthreads();
  count_run([&](PlannedRow row, uint32_t place) {
    sorted[int64_t{blockIdx.x} * draft.rows_per_batch + place] = row;
  });
}

}  // namespace blksprs::cuda
