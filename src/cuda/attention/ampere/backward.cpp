#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/ampere/query_gradients.hpp"
#include "cuda/attention/gradients/gradient_sums.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::ampere {
namespace {

constexpr Kernel<MmaBackward<>, AnyScore> kByKeys("cuda/attention/ampere/backward.cuh",
                                                  "attention_backward_mma", attention_catalogue,
                                                  kTiled);
const Listed kListed{&kByKeys};

auto by_keys(const AttentionKind& kind, TileShape tile, Passes passes) {
  return kByKeys(kind.dtype, kind.head.padded(), tile.rows, kind.score, name_of(passes));
}

void run_by_keys(const Context& context, const ScoredProblem& problem, TileShape tile,
                 Passes passes, const Tensor& dout, const AttentionGradients& gradients,
                 const QuerySums& work) {
  const AttentionKind kind = AttentionKind::of(problem);
  const auto parts =
      static_cast<unsigned>(ceil_div(kind.head.padded(), MmaBackward<>::kWidestPart));
  const Schedule schedule(context, problem, PlanRows::keys, tile, resident_blocks(tile.rows),
                          {backward_pace(kind)});
  const GradientSums sums(context, problem, gradients, schedule);
  schedule.in_turns(sums.turns(), [&](const Schedule& turn) {
    launch(context, by_keys(kind, tile, passes), {.blocks = turn.task_count(), .layers = parts},
           {{context, problem}, turn, work, {context, dout}, sums.dk(), sums.dv()},
           problem.parameter());
  });
  sums.finish();
}

void run_one_pass(const Context& context, const ScoredProblem& problem, TileShape tile,
                  const AttentionOutputs& results, const AttentionOutputs& incoming,
                  const AttentionGradients& gradients) {
  const SumMemory sums(context, problem, results, incoming, gradients.dq,
                       AttentionKind::of(problem).head.padded());
  run_by_keys(context, problem, tile, Passes::one, incoming.out, gradients, sums.chores().work);
  sums.finish();
}

void run_two_passes(const Context& context, const ScoredProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients) {
  const VectorMemory vectors(context, problem, results, incoming, tile.cols);
  write_query_gradients(context, problem, tile, results.out, incoming.out, vectors, gradients.dq);
  run_by_keys(context, problem, tile, Passes::two, incoming.out, gradients,
              {vectors.view(), nullptr});
}

Variants one_pass_variants(const AttentionKind& kind, TileShape tile) {
  return SumMemory::kernels_around(by_keys(kind, tile, Passes::one), kind.dtype);
}
Variants two_pass_variants(const AttentionKind& kind, TileShape tile) {
  return {query_gradient_variant(kind, tile), by_keys(kind, tile, Passes::two)};
}

}  // namespace

Kernels<TiledBackward> backward_kernels(const AttentionKind& kind, int capability) {
  const ScoreTraits& score = kind.score.traits;
  const int size = kind.head.padded();
  if (size > 256) return {};
  Kernels<TiledBackward> list;
  const auto add = [&](int rows, double padded_teraflops) {
    const TileShape tile = mma_tile(rows);
    const auto fits = [&](int bytes) { return limits_of(capability).blocks_that_fit(bytes) > 0; };
    const double teraflops = padded_teraflops * kind.head.unpadded_share();
    if (!fits(backward_shared_bytes(size, tile))) return;
    if (!score.learns) {
      list.push_back({.run = run_one_pass,
                      .variants = one_pass_variants,
                      .tile = tile,
                      .teraflops = teraflops,
                      .adds_to_dq = true,
                      .splits = true});
    }
    if (!fits(query_pass_shared_bytes(size, tile, score.bias_bytes))) return;
    list.push_back({.run = run_two_passes,
                    .variants = two_pass_variants,
                    .tile = tile,
                    .teraflops = 0.85 * teraflops,
                    .only_if_deterministic = !score.learns});
  };
  if (score.is_plain() && size <= 128) add(128, 290);
  add(64, score.is_plain() ? 270 : 190);
  if (score.is_plain()) add(32, 180);
  add(16, score.is_plain() ? 105 : 75);
  return list;
}

}  // namespace blksprs::cuda::ampere
