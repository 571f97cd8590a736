#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/paths.hpp"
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
  return kForward(kind.dtype, kind.size, tile.rows, kind.score);
}
Variants variants(const AttentionKind& kind, TileShape tile) { return {variant(kind, tile)}; }

void run(const Context& context, const ScoredProblem& problem, TileShape tile,
         const AttentionOutputs& results) {
  const auto kernel = variant(AttentionKind::of(problem), tile);
  expect_tma_stores(results.out);
  const Tensor counter = task_counter(context);
  const TaskSource tasks(context, problem, PlanRows::queries, tile,
                         loaded(context, kernel).footprint.blocks, counter);
  launch(context, kernel, early(persistent_grid(context, kernel, tasks.schedule.task_count())),
         {tensor_map(context, problem.q, {tile.rows, 64}),
          tensor_map(context, problem.k, {tile.cols, 64}),
          tensor_map(context, problem.v, {tile.cols, 64}),
          tensor_map(context, results.out, {16, 64}),
          tasks,
          {context, problem, results}},
         problem.parameter());
}

TiledKernel<TiledForward> square(int side, double teraflops) {
  return {run, variants, {side, side}, teraflops};
}

}  // namespace

Kernels<TiledForward> forward_kernels(const AttentionKind& kind, int capability) {
  if (capability != kHopper || kind.size > 128 || kind.score.traits.is_heavy) return {};
  if (!kind.score.traits.is_light()) return {square(64, 300)};
  if (kind.size == 64) return {square(64, 520)};  // larger tiles are no faster
  return {square(128, 760), square(64, 560)};
}

}  // namespace blksprs::cuda::hopper
