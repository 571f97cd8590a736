#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/budgets.cuh"
#include "cuda/attention/key_splits.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr Kernel<WgmmaForward<>, AnyScore> kForward("cuda/attention/hopper/forward.cuh",
                                                    "attention_forward_wgmma", attention_catalogue,
                                                    kTiled);
const Listed kListed{&kForward};

auto variant(const AttentionKind& kind, TileShape tile) {
  return kForward(kind.dtype, kind.head.size, kind.head.value_size, tile.rows, tile.cols,
                  kind.score);
}
Variants variants(const AttentionKind& kind, TileShape tile) { return {variant(kind, tile)}; }

void run(const Context& context, const ScoredProblem& problem, TileShape tile,
         const AttentionOutputs& results) {
  const auto kernel = variant(AttentionKind::of(problem), tile);
  const Tensor counter = task_counter(context);
  const Schedule schedule(context, problem, PlanRows::queries, tile,
                          loaded(context, kernel).footprint.blocks, {kForwardPace});
  const SplitResults split(context, problem, results, schedule.splits(), results.out.dtype());
  expect_tma_stores(split.out());
  launch(context, kernel, early(persistent_grid(context, kernel, schedule.task_count())),
         {tensor_map(context, problem.q, {tile.rows, 64}),
          tensor_map(context, problem.k, {tile.cols, 64}),
          tensor_map(context, problem.v, {tile.cols, 64}),
          tensor_map(context, split.out(), {16, 64}),
          {context, problem, schedule, counter},
          split.arguments(),
          static_cast<int>(problem.q.size(0))},
         problem.parameter());
  split.merge(schedule, tile);
}

}  // namespace

Kernels<TiledForward> forward_kernels(const AttentionKind& kind, int capability) {
  const ScoreTraits& score = kind.score.traits;
  if (capability != kHopper || score.is_heavy) return {};
  Kernels<TiledForward> list;
  const auto add = [&](TileShape tile, double teraflops) {
    const bool is_new = list.empty() || list.back().tile.rows > tile.rows;
    if (is_new && ForwardBudget{{kind.head, tile, score}}.fits())
      list.push_back(
          {.run = run, .variants = variants, .tile = tile, .teraflops = teraflops, .splits = true});
  };
  if (kind.head.larger() > 128) {
    if (score.is_light()) add({128, 128}, 760);
    add({128, 64}, 700);
    add({128, 32}, 520);
    add({64, 64}, 420);
    add({64, 32}, 300);
    add({64, 16}, 200);
  } else if (!score.is_light()) {
    add({64, 64}, 300);
  } else if (kind.head.larger() == 64) {
    // Larger tiles are no faster, unless fetching the keys takes longer than the work on them.
    if (kind.has_uneven_rows) add({128, 128}, 450);
    add({64, 64}, kind.has_uneven_rows ? 340 : 520);
  } else {
    add({128, 128}, 760);
    add({64, 64}, 560);
  }
  return list;
}

}  // namespace blksprs::cuda::hopper
