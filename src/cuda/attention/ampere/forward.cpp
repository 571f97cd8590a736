#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::ampere {
namespace {

constexpr Kernel<MmaForward<>, AnyScore> kForward("cuda/attention/ampere/forward.cuh",
                                                  "attention_forward_mma", attention_catalogue,
                                                  kTiled);
const Listed kListed{&kForward};

auto variant(const AttentionKind& kind, TileShape tile) {
  return kForward(kind.dtype, kind.head.padded(), tile.rows, kind.score);
}
Variants variants(const AttentionKind& kind, TileShape tile) { return {variant(kind, tile)}; }

void run(const Context& context, const ScoredProblem& problem, TileShape tile,
         const AttentionOutputs& results) {
  const Schedule schedule(context, problem, PlanRows::queries, tile, resident_blocks(tile.rows));
  launch(context, variant(AttentionKind::of(problem), tile), {schedule.task_count()},
         {{context, problem, results}, schedule}, problem.parameter());
}

}  // namespace

Kernels<TiledForward> forward_kernels(const AttentionKind& kind, int capability) {
  const bool is_plain = kind.score.traits.is_plain();
  if (kind.head.padded() > 256) return {};
  Kernels<TiledForward> list;
  const auto add = [&](int rows, double teraflops) {
    const int bytes =
        forward_shared_bytes(kind.head.padded(), mma_tile(rows), kind.score.traits.bias_bytes);
    if (limits_of(capability).blocks_that_fit(bytes) > 0)
      list.push_back({run, variants, mma_tile(rows), teraflops * kind.head.unpadded_share()});
  };
  if (is_plain && kind.head.padded() <= 128) add(128, 380);
  add(64, is_plain ? 320 : 200);
  if (is_plain) add(32, 230);
  add(16, is_plain ? 125 : 80);
  return list;
}

}  // namespace blksprs::cuda::ampere
