#include "cuda/attention/plan/planner.hpp"

#include "core/pattern/plan_capacity.hpp"
#include "cuda/attention/plan/draft.cuh"
#include "cuda/attention/plan/pattern_compiler.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/attention/plan/planner.cuh";
Variants without_functions(int) { return every({{FunctionsType::of({})}}); }
constexpr Kernel<Draft> kListTiles(kFile, "plan_list_tiles", without_functions);
constexpr Kernel<Draft> kFillMasks(kFile, "plan_fill_masks", without_functions);
constexpr Kernel<Draft> kDropHidden(kFile, "plan_drop_hidden_tiles");
constexpr Kernel<Draft, BatchMap, int64_t, PlannedRow*> kSortRows(kFile, "plan_sort_rows");
const Listed kListed{&kIdRanges, &kListTiles, &kFillMasks, &kDropHidden, &kSortRows};

/// If the bound asks for more, the host waits for the true size instead.
constexpr int64_t kMostGuessedBytes = int64_t{512} << 20;

TilePlan build_plan(const Context& context, const Pattern& pattern, PlanRows plan_rows,
                    TileShape shape) {
  const PatternNode& node = node_of(pattern);
  const bool by_keys = plan_rows == PlanRows::keys;
  const auto row_extent = static_cast<int>(by_keys ? node.keys : node.queries);
  const auto col_extent = static_cast<int>(by_keys ? node.queries : node.keys);
  const int64_t rows_per_batch = ceil_div(row_extent, shape.rows);
  PatternCompiler compiler(context, node, in_pattern(plan_rows, shape));
  const FunctionsType& functions = compiler.functions();
  load_together(context, std::array<Variant, 4>{kListTiles(functions), kFillMasks(functions),
                                                kDropHidden(), kSortRows()});
  const Tensor totals = context.allocate_zeros({2, 2}, DType::i64);
  Draft draft{compiler.compile(),
              shape,
              by_keys,
              row_extent,
              col_extent,
              static_cast<uint32_t>(rows_per_batch),
              compiler.batch().numel() * rows_per_batch,
              context.use<PlanCapacity>(totals)};
  const Grid warp_per_row = early(thread_per_item(draft.row_count * kWarpSize));
  const int64_t all_rows = node.batch.numel() * rows_per_batch;
  const int64_t copies = all_rows / draft.row_count;

  PlanCapacity room = plan_capacity(pattern, in_pattern(plan_rows, shape));
  room = {room.tiles / copies, room.partial / copies};
  if (room.tiles + room.partial * shape.mask_words() > kMostGuessedBytes / 8) {
    launch(context, kListTiles(functions), warp_per_row, draft);
    const auto found = totals.to_vector<int64_t>();
    room = {found[0], found[1]};
    ++draft.totals;
  }
  const auto words = [&](int64_t count) { return context.allocate({count}, DType::i64); };
  TilePlan plan{rows_per_batch, words(2 * all_rows), words(room.tiles),
                words(room.partial * shape.mask_words())};
  const Tensor unsorted = words(2 * draft.row_count);
  const Tensor pending = words(2 * room.partial);
  draft.rows = context.use<PlannedRow>(unsorted);
  draft.tiles = context.use<PlannedTile>(plan.tiles);
  draft.pending = context.use<Pending>(pending);
  draft.masks = context.use<uint64_t>(plan.masks);

  launch(context, kListTiles(functions), warp_per_row, draft);
  if (room.partial > 0) {
    constexpr int64_t kMostThreads = 1 << 19;
    const auto threads = static_cast<unsigned>(
        std::min<int64_t>(round_up(shape.mask_words(), kWarpSize), kBlockThreads));
    launch(context, kFillMasks(functions),
           early({std::min(room.partial, kMostThreads / threads), threads}), draft);
    launch(context, kDropHidden(), warp_per_row, draft);
  }
  launch(context, kSortRows(), early(thread_per_item(all_rows * kWarpSize)), draft,
         BatchMap(compiler.batch(), node.batch), all_rows, context.use<PlannedRow>(plan.rows));

  // The host never sees the rows. A layout's are alike; among others a few may be global.
  if (!std::holds_alternative<LayoutTerm>(node.term)) {
    plan.outliers = rows_per_batch / 64;
    plan.spread = 3;
  }
  return plan;
}

}  // namespace

Variants mask_kernels(const FunctionsType& functions) {
  return {kListTiles(functions), kFillMasks(functions), lookup_check_kernel(functions)};
}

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
