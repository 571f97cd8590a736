#include "blksprs/runtime.hpp"
#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/query_sums.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::ampere {
namespace {

constexpr Kernel<MmaBackward<>, AnyScore> kBackward("cuda/attention/ampere/backward.cuh",
                                                    "attention_backward_mma", attention_catalogue,
                                                    kTiled);
const Listed kListed{&kBackward};

auto variant(const AttentionKind& kind, TileShape tile) {
  return kBackward(kind.dtype, kind.size, tile.rows, kind.score);
}
Variants variants(const AttentionKind& kind, TileShape tile) {
  Variants all = SumMemory::kernels_around(variant(kind, tile), kind.dtype);
  if (kind.score.traits.learns) all.push_back(score_gradient_kernel(kind));
  return all;
}

void run(const Context& context, const ScoredProblem& problem, TileShape tile,
         const AttentionOutputs& results, const AttentionOutputs& incoming,
         const AttentionGradients& gradients) {
  const AttentionKind kind = AttentionKind::of(problem);
  const SumMemory sums(context, problem, results, incoming, kind.size);
  MmaBackward<> args{{context, problem},
                     {context, problem, PlanRows::keys, tile, resident_blocks(tile.rows)},
                     sums.view(),
                     {context, incoming.out},
                     {context, gradients.dk},
                     {context, gradients.dv}};
  const auto parts = static_cast<unsigned>(ceil_div(kind.size, MmaBackward<>::kWidestPart));
  args.schedule.in_ordered_parts(is_deterministic(), [&] {
    launch(context, variant(kind, tile), {.blocks = args.schedule.task_count(), .layers = parts},
           args, problem.parameter());
  });
  if (kind.score.traits.learns) add_score_gradients(context, problem, incoming.out, sums.view());
  sums.finish(static_cast<float>(problem.scale), gradients.dq);
}

}  // namespace

Kernels<TiledBackward> backward_kernels(const AttentionKind& kind, int capability) {
  const bool is_plain = kind.score.traits.is_plain();
  Kernels<TiledBackward> list;
  const auto add = [&](int rows, double teraflops) {
    const TileShape tile = mma_tile(rows);
    if (limits_of(capability).blocks_that_fit(backward_shared_bytes(kind.size, tile)) == 0) return;
    list.push_back({.run = run,
                    .variants = variants,
                    .tile = tile,
                    .teraflops = teraflops,
                    .adds_to_dq = true});
  };
  if (is_plain && kind.size <= 128) add(128, 290);
  add(64, is_plain ? 270 : 190);
  if (is_plain) add(32, 180);
  add(16, is_plain ? 105 : 75);
  return list;
}

}  // namespace blksprs::cuda::ampere
