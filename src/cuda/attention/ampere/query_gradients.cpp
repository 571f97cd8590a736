#include "cuda/attention/ampere/query_gradients.hpp"

#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::ampere {
namespace {

constexpr Kernel<MmaQueryGradients<>, AnyScore> kByQueries(
    "cuda/attention/ampere/query_gradients.cuh", "attention_query_gradients_mma",
    attention_catalogue, kTiled);
const Listed kListed{&kByQueries};

auto variant(const AttentionKind& kind, TileShape tile) {
  return kByQueries(kind.dtype, kind.head.padded(), tile.rows, kind.score);
}

}  // namespace

Variant query_gradient_variant(const AttentionKind& kind, TileShape tile) {
  return variant(kind, tile);
}

void write_query_gradients(const Context& context, const ScoredProblem& problem, TileShape tile,
                           const Tensor& out, const Tensor& dout, const VectorMemory& vectors,
                           const Tensor& dq) {
  const Schedule schedule(context, problem, PlanRows::queries, tile, resident_blocks(tile.rows));
  schedule.in_turns(problem.turns_for_bias(), [&](const Schedule& turn) {
    launch(
        context, variant(AttentionKind::of(problem), tile), {turn.task_count()},
        {{context, problem}, turn, vectors.view(), {context, out}, {context, dout}, {context, dq}},
        problem.parameter());
  });
}

}  // namespace blksprs::cuda::ampere
