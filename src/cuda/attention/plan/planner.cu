// The plan of a pattern whose tensors are on the GPU, without a visit to the host. Its memory is
// sized by a bound. Each tile is judged absent, partial or full from the pattern's terms; partial
// ones get a mask, which may show that they are absent or full after all.
//
// Tiling: a warp lists a row of tiles, a lane judging every 32nd. A warp then works out one mask, a
// lane every 32nd word. Last, a warp finds a row's rank by counting the longer ones.
#include "core/pattern/plan_capacity.hpp"
#include "cuda/attention/plan/pattern_compiler.cuh"
#include "cuda/attention/plan/planner.hpp"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {
namespace {

using tile::lane_index;

/// If the bound asks for more, the host waits for the true size instead.
constexpr int64_t kMostGuessedBytes = int64_t{512} << 20;

/// A tile whose mask is still to be worked out.
struct Pending {
  int64_t tile;
  int64_t row;
};

struct Draft {
  /// Element (row, col) of the plan on, for up to this many of each, cut off at the pattern's edge.
  __device__ Rectangle pairs(int row, int col, int height, int width) const {
    height = min(height, row_extent - row);
    width = min(width, col_extent - col);
    return by_keys ? Rectangle{col, row, width, height} : Rectangle{row, col, height, width};
  }

  /// A tile that overhangs the pattern is never full.
  __device__ Coverage coverage(int64_t row, int col) const {
    if (col >= ceil_div(col_extent, shape.cols)) return {false, false};
    const Rectangle tile =
        pairs(row % rows_per_batch * shape.rows, col * shape.cols, shape.rows, shape.cols);
    const Coverage found = program.coverage(row / rows_per_batch, tile);
    return {found.some, found.all && tile.queries * tile.keys == shape.rows * shape.cols};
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

/// The first of `count` places, for the whole warp.
__device__ int64_t claim(int64_t& total, int count) {
  unsigned long long first = 0;
  if (lane_index() == 0) first = atomicAdd(reinterpret_cast<unsigned long long*>(&total), count);
  return __shfl_sync(kAllLanes, first, 0);
}

__global__ void list_tiles(const __grid_constant__ Draft draft) {
  const int64_t row = item_index() / kWarpSize;
  if (row >= draft.row_count) return;
  int count = 0;
  int partial = 0;
  for (int first = 0; first * draft.shape.cols < draft.col_extent; first += kWarpSize) {
    const Coverage found = draft.coverage(row, first + lane_index());
    count += __popc(__ballot_sync(kAllLanes, found.some));
    partial += __popc(__ballot_sync(kAllLanes, found.some && !found.all));
  }
  int64_t next_tile = claim(draft.totals->tiles, count);
  int64_t next_mask = claim(draft.totals->partial, partial);
  if (draft.rows == nullptr) return;
  if (lane_index() == 0)
    draft.rows[row] = {next_tile, count, static_cast<int32_t>(row % draft.rows_per_batch)};

  for (int first = 0; first * draft.shape.cols < draft.col_extent; first += kWarpSize) {
    const int col = first + lane_index();
    const Coverage found = draft.coverage(row, col);
    const int64_t tile = place_if(found.some, next_tile);
    const int64_t mask = place_if(found.some && !found.all, next_mask);
    if (found.some)
      draft.tiles[tile] = {col, found.all ? PlannedTile::kFull : static_cast<int32_t>(mask)};
    if (found.some && !found.all) draft.pending[mask] = {tile, row};
  }
}

__global__ void fill_masks(const __grid_constant__ Draft draft) {
  const TileShape shape = draft.shape;
  const int64_t warps = int64_t{gridDim.x} * kBlockThreads / kWarpSize;
  for (int64_t mask = item_index() / kWarpSize; mask < draft.totals->partial; mask += warps) {
    const Pending pending = draft.pending[mask];
    PlannedTile& tile = draft.tiles[pending.tile];
    int visible = 0;
    for (int word = lane_index(); word < shape.mask_words(); word += kWarpSize) {
      const Rectangle line = draft.pairs(
          pending.row % draft.rows_per_batch * shape.rows + word / shape.words_per_row(),
          tile.col * shape.cols + word % shape.words_per_row() * 64, 1, min(shape.cols, 64));
      uint64_t bits = 0;
      if (line.queries > 0 && line.keys > 0) {
        bits = draft.program.bits(pending.row / draft.rows_per_batch, line) &
               ~uint64_t{0} >> (64 - line.queries * line.keys);
      }
      draft.masks[mask * shape.mask_words() + word] = bits;
      visible += __popcll(bits);
    }
    visible = reduce_lanes(visible, Plus());
    if (lane_index() == 0 && visible == 0) tile.mask = PlannedTile::kHidden;
    if (lane_index() == 0 && visible == shape.rows * shape.cols) tile.mask = PlannedTile::kFull;
  }
}

__global__ void drop_hidden_tiles(const __grid_constant__ Draft draft) {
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

__global__ void sort_rows(const __grid_constant__ Draft draft, PlannedRow* sorted) {
  const int64_t n = item_index() / kWarpSize;
  if (n >= draft.row_count) return;
  const PlannedRow own = draft.rows[n];
  int rank = 0;
  for (int other = lane_index(); other < draft.rows_per_batch; other += kWarpSize) {
    const int count = draft.rows[n - own.row + other].tile_count;
    rank += count > own.tile_count || (count == own.tile_count && other < own.row);
  }
  rank = reduce_lanes(rank, Plus());
  if (lane_index() == 0) sorted[n - own.row + rank] = own;
}

TilePlan build_plan(const Context& context, const Pattern& pattern, PlanRows plan_rows,
                    TileShape shape) {
  const PatternNode& node = node_of(pattern);
  const bool by_keys = plan_rows == PlanRows::keys;
  const auto row_extent = static_cast<int>(by_keys ? node.keys : node.queries);
  const auto col_extent = static_cast<int>(by_keys ? node.queries : node.keys);
  const int64_t rows_per_batch = ceil_div(row_extent, shape.rows);
  PatternCompiler compiler(context, node, in_pattern(plan_rows, shape));
  const Tensor totals = context.allocate_zeros({2, 2}, DType::i64);
  Draft draft{compiler.compile(),
              shape,
              by_keys,
              row_extent,
              col_extent,
              static_cast<uint32_t>(rows_per_batch),
              node.batch.numel() * rows_per_batch,
              context.use<PlanCapacity>(totals)};
  const Grid warp_per_row = thread_per_item(draft.row_count * kWarpSize);

  PlanCapacity room = plan_capacity(pattern, in_pattern(plan_rows, shape));
  if (room.tiles + room.partial * shape.mask_words() > kMostGuessedBytes / 8) {
    launch(context, list_tiles, warp_per_row, draft);
    const auto found = totals.to_vector<int64_t>();
    room = {found[0], found[1]};
    ++draft.totals;
  }
  const auto words = [&](int64_t count) { return context.allocate({count}, DType::i64); };
  TilePlan plan{rows_per_batch, words(2 * draft.row_count), words(room.tiles),
                words(room.partial * shape.mask_words())};
  const Tensor unsorted = words(2 * draft.row_count);
  const Tensor pending = words(2 * room.partial);
  draft.rows = context.use<PlannedRow>(unsorted);
  draft.tiles = context.use<PlannedTile>(plan.tiles);
  draft.pending = context.use<Pending>(pending);
  draft.masks = context.use<uint64_t>(plan.masks);

  launch(context, list_tiles, warp_per_row, draft);
  if (room.partial > 0) {
    constexpr int64_t kMostWarps = 1 << 14;
    launch(context, fill_masks, thread_per_item(std::min(room.partial, kMostWarps) * kWarpSize),
           draft);
    launch(context, drop_hidden_tiles, warp_per_row, draft);
  }
  launch(context, sort_rows, warp_per_row, draft, context.use<PlannedRow>(plan.rows));

  // The host never sees the rows. A layout's are alike; among others a few may be global.
  if (!std::holds_alternative<LayoutTerm>(node.term)) {
    plan.outliers = rows_per_batch / 64;
    plan.spread = 3;
  }
  return plan;
}

}  // namespace

TilePlan plan_for(const Context& context, const Pattern& pattern, PlanRows rows, TileShape shape) {
  const PatternNode& node = node_of(pattern);
  if (!node.gpu_plans) return tile_plan(pattern, rows, shape, context.device());
  // Each stream builds its own, so that none has to wait for another's.
  return node.gpu_plans->cache.get(
      {node.id, static_cast<int64_t>(rows), shape.rows, shape.cols, context.device().index(),
       static_cast<int64_t>(context.stream_key())},
      [&] { return build_plan(context, pattern, rows, shape); });
}

}  // namespace blksprs::cuda
