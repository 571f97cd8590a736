#include "cuda/attention/plan/planner.hpp"

#include "core/pattern/plan_capacity.hpp"
#include "core/runtime/overloaded.hpp"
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
constexpr Kernel<Draft, BatchOffsets, PlannedRow*> kSortRows(kFile, "plan_sort_rows");
const Listed kListed{&kIdRanges, &kListTiles, &kFillMasks, &kDropHidden, &kSortRows};

/// If the bound asks for more, the host waits for the true size instead. Only a pattern of GPU
/// tensors promises not to wait.
int64_t most_guessed_bytes(const PatternNode& node) { return (node.gpu_plans ? 512 : 32) << 20; }

/// For a layout on the host. A long column is sought in a few of the first matrix's later rows.
bool has_long_lines(const detail::LayoutImpl& layout, PlanRows rows) {
  const auto is_long = [&](int64_t blocks, int64_t lines) {
    return blocks * layout.batch_count * lines > 3 * layout.block_count();
  };
  if (rows == PlanRows::queries) return is_long(layout.longest_row(), layout.block_rows);
  constexpr int kSamples = 8;
  Intervals shared{{0, layout.block_cols}};
  for (int n = kSamples; n < 2 * kSamples && !shared.empty(); ++n)
    shared = intersected(shared, layout.row_intervals(0, n * layout.block_rows / (2 * kSamples)));
  return !shared.empty() && is_long(layout.block_rows, layout.block_cols);
}

/// Whether a few of the plan's rows may see far more than the others.
bool may_have_global_rows(const PatternNode& node, PlanRows rows) {
  return std::visit(
      Overloaded{
          [&](const LastQueriesTerm& term) { return may_have_global_rows(*term.operand, rows); },
          [&](const BinaryTerm& term) {
            return term.is_union || may_have_global_rows(*term.left.node, rows) ||
                   may_have_global_rows(*term.right.node, rows);
          },
          [](const BandTerm&) { return false; }, [](const SegmentTerm&) { return false; },
          [](const NeighborhoodTerm&) { return false; },
          [&](const LayoutTerm& term) {
            return !impl_of(term.layout).is_on_gpu && has_long_lines(impl_of(term.layout), rows);
          },
          [](const auto&) { return true; }},
      node.term);
}

/// The host never sees the rows.
void guess_at_rows(TilePlan& plan, const PatternNode& node, PlanRows rows) {
  const bool are_alike = std::holds_alternative<LayoutTerm>(node.term) ||
                         std::holds_alternative<NeighborhoodTerm>(node.term);
  plan.outliers = may_have_global_rows(node, rows) ? plan.rows_per_batch / 64 : 0;
  plan.spread = !are_alike ? 3 : node.gpu_plans ? 1 : 1.5;
}

TilePlan build_plan(const Context& context, const Pattern& pattern, PlanRows plan_rows,
                    TileShape shape) {
  const PatternNode& node = node_of(pattern);
  const bool by_keys = plan_rows == PlanRows::keys;
  const auto row_extent = static_cast<int>(by_keys ? node.keys : node.queries);
  const auto col_extent = static_cast<int>(by_keys ? node.queries : node.keys);
  const int64_t rows_per_batch = ceil_div(row_extent, shape.rows);
  PatternCompiler compiler(context, node, plan_rows, in_pattern(plan_rows, shape));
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
  if (room.tiles + room.partial * shape.mask_words() > most_guessed_bytes(node) / 8) {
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
  launch(context, kSortRows(), early({node.batch.numel()}), draft,
         BatchMap(compiler.batch(), node.batch), context.use<PlannedRow>(plan.rows));

  if (node.gpu_plans || shape.rows > 16 || shape.rows != shape.cols) {
    guess_at_rows(plan, node, plan_rows);
  } else {
    // A sweep gives each outlier a block of its own, so a guess would cost more than the wait.
    const Tensor rows = copy_to(plan.rows, Device::cpu());
    plan.measure(
        {static_cast<const PlannedRow*>(rows.data<void>()), static_cast<size_t>(all_rows)});
  }
  return plan;
}

/// Plans of bands serve again, and a mask on the host would take longer to upload.
bool is_sooner_planned_on_gpu(const PatternNode& node) {
  bool is_sooner = false;
  for_each_leaf(node, [&](const PatternNode& leaf, bool) {
    is_sooner |= std::holds_alternative<SegmentTerm>(leaf.term) ||
                 std::holds_alternative<LayoutTerm>(leaf.term) ||
                 std::holds_alternative<NeighborhoodTerm>(leaf.term);
  });
  return is_sooner;
}

/// Those of the youngest layout or ids in a pattern of host data, if it has any.
GpuPlans::Pointer plans_of_data(const PatternNode& node) {
  GpuPlans::Pointer plans;
  for_each_leaf(node, [&](const PatternNode& leaf, bool) {
    if (const auto* term = std::get_if<SegmentTerm>(&leaf.term))
      plans = GpuPlans::younger(plans, term->ids->plans);
    if (const auto* term = std::get_if<ExcerptTerm>(&leaf.term)) plans = term->plans;
    if (const auto* term = std::get_if<LayoutTerm>(&leaf.term))
      plans = GpuPlans::younger(plans, impl_of(term->layout).plans);
  });
  return plans;
}

/// By the ids of patterns.
Cache<bool>& planned_before() {
  static Cache<bool> ids;
  return ids;
}

/// For a pattern of host data that the capturing stream has no plan of. A CapturedStep refuses the
/// upload for one that is made in the step, since its replays would not see new data.
TilePlan plan_in_capture(const Context& context, const Pattern& pattern, PlanRows rows,
                         TileShape shape) {
  if (context.replay_setup() == nullptr || !planned_before().find({node_of(pattern).id}))
    return tile_plan(pattern, rows, shape, context.device());
  TilePlan plan = new_tile_plan(pattern, rows, shape, Device::cpu());
  for (Tensor* part : {&plan.rows, &plan.tiles, &plan.masks}) {
    *part = part->numel() == 0 ? context.allocate({0}, DType::i64)
                               : context.upload_constant(part->data<void>(), bytes_of(*part));
  }
  return plan;
}

}  // namespace

Variants mask_kernels(const FunctionsType& functions) {
  return {kListTiles(functions), kFillMasks(functions), lookup_check_kernel(functions)};
}

TilePlan plan_for(const Context& context, const Pattern& pattern, PlanRows rows, TileShape shape) {
  const PatternNode& node = node_of(pattern);
  // Each stream builds its own, so that none has to wait for another's.
  const CacheKey key{
      node.id,    static_cast<int64_t>(rows), shape.rows,
      shape.cols, context.device().index(),   static_cast<int64_t>(context.stream_key())};
  const GpuPlans::Pointer own = node.gpu_plans ? node.gpu_plans : plans_of_data(node);
  Cache<TilePlan>& plans = own ? own->cache : per_device<Cache<TilePlan>>(context);
  if (!node.gpu_plans && context.is_capturing()) {
    const std::optional<TilePlan> found = plans.find(key);
    return found ? *found : plan_in_capture(context, pattern, rows, shape);
  }
  return plans.get(key, [&] {
    planned_before().get({node.id}, [] { return true; });
    return node.gpu_plans || is_sooner_planned_on_gpu(node)
               ? build_plan(context, pattern, rows, shape)
               : new_tile_plan(pattern, rows, shape, context.device());
  });
}

}  // namespace blksprs::cuda
