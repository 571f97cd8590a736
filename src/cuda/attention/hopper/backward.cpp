#include <array>

#include "blksprs/runtime.hpp"
#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/query_gradients.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr Kernel<WgmmaBackward<>, AnyScore> kBackward("cuda/attention/hopper/backward.cuh",
                                                      "attention_backward_wgmma",
                                                      attention_catalogue, kTiled);
const Listed kListed{&kBackward};

using Instance = TypedVariant<WgmmaBackward<>, AnyScore>;

Instance only_pass(const AttentionKind& kind, TileShape tile) {
  return kBackward(kind.dtype, kind.size, tile.rows, tile.cols, kind.score, "Passes::one");
}
Instance second_pass(const AttentionKind& kind, TileShape tile) {
  return kBackward(kind.dtype, kind.size, tile.rows, tile.cols, kind.score, "Passes::two");
}

/// With `ordered`, a head's rows add to dq one after the other.
void run_by_keys(const Context& context, const ScoredProblem& problem, const Instance& kernel,
                 TileShape tile, const Tensor& dout, const AttentionGradients& gradients,
                 const QuerySums& work, const Tensor& counter, bool ordered) {
  WgmmaBackward<> args{
      tensor_map(context, problem.q, {tile.cols, 64}),
      tensor_map(context, problem.k, {tile.rows, 64}),
      tensor_map(context, problem.v, {tile.rows, 64}),
      tensor_map(context, dout, {tile.cols, 64}),
      {context, problem, PlanRows::keys, tile, loaded(context, kernel).footprint.blocks, counter},
      work,
      {context, gradients.dk},
      {context, gradients.dv}};
  Schedule& schedule = args.tasks.schedule;
  schedule.in_ordered_parts(ordered, [&] {
    launch(context, kernel, early(persistent_grid(context, kernel, schedule.task_count())), args,
           problem.parameter());
  });
}

void run_one_pass(const Context& context, const ScoredProblem& problem, TileShape tile,
                  const AttentionOutputs& results, const AttentionOutputs& incoming,
                  const AttentionGradients& gradients) {
  const AttentionKind kind = AttentionKind::of(problem);
  const Tensor counter = task_counter(context);
  const SumMemory sums(context, problem, results, incoming, kind.size);
  run_by_keys(context, problem, only_pass(kind, tile), tile, incoming.out, gradients, sums.view(),
              counter, is_deterministic());
  sums.finish(static_cast<float>(problem.scale), gradients.dq);
}

void run_two_passes(const Context& context, const ScoredProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients) {
  const AttentionKind kind = AttentionKind::of(problem);
  const Instance second = second_pass(kind, tile);
  load_together(context, std::array<Variant, 2>{query_gradient_variant(kind, tile), second});
  const Tensor counter = task_counter(context);
  const VectorMemory vectors(context, problem, results, incoming, tile.cols);
  write_query_gradients(context, problem, tile, results.out, incoming.out, vectors, gradients.dq);
  run_by_keys(context, problem, second, tile, incoming.out, gradients, {vectors.view(), nullptr},
              counter, false);
}

TiledKernel<TiledBackward> one_pass(TileShape shape, double teraflops) {
  const auto variants = [](const AttentionKind& kind, TileShape tile) {
    return SumMemory::kernels_around(only_pass(kind, tile), kind.dtype);
  };
  return {.run = run_one_pass,
          .variants = variants,
          .tile = shape,
          .teraflops = teraflops,
          .adds_to_dq = true};
}

TiledKernel<TiledBackward> two_passes(TileShape shape, double teraflops) {
  const auto variants = [](const AttentionKind& kind, TileShape tile) {
    return Variants{query_gradient_variant(kind, tile), second_pass(kind, tile)};
  };
  return {run_two_passes, variants, shape, teraflops};
}

}  // namespace

Kernels<TiledBackward> backward_kernels(const AttentionKind& kind, int capability) {
  if (capability != kHopper || kind.size > 128 || kind.score.traits.is_heavy) return {};
  const ScoreTraits& score = kind.score.traits;
  Kernels<TiledBackward> list;
  if (kind.size == 128) {
    // The pass by queries has no room for a bias in a small block.
    list = {one_pass({128, 64}, 620), two_passes({128, 64}, 555),
            score.bias_bytes > 0 ? one_pass({64, 64}, 450) : two_passes({64, 64}, 490)};
  } else if (score.is_light() && score.has_unit_slope && score.softmax && !score.learns) {
    list = {one_pass({128, 128}, 510), two_passes({128, 128}, 475), two_passes({64, 64}, 410)};
  } else {
    list = {one_pass({64, 64}, 450), two_passes({64, 64}, score.is_light() ? 410 : 300)};
  }
  // Only a pass by queries sums the score's gradients.
  if (score.learns) std::erase_if(list, [](const auto& kernel) { return kernel.adds_to_dq; });
  return list;
}

}  // namespace blksprs::cuda::hopper
