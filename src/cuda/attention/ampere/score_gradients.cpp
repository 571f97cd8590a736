#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/paths.hpp"

namespace blksprs::cuda::ampere {
namespace {

constexpr Kernel<MmaScoreGradients<>, AnyScore> kGradients(
    "cuda/attention/ampere/score_gradients.cuh", "attention_score_gradients", attention_catalogue,
    kTiled);

constexpr int kResidentBlocks = 4;

auto variant(const AttentionKind& kind) { return kGradients(kind.dtype, kind.size, kind.score); }

}  // namespace

Variant score_gradient_kernel(const AttentionKind& kind) { return variant(kind); }

void add_score_gradients(const Context& context, const ScoredProblem& problem, const Tensor& dout,
                         const QueryVectors& vectors) {
  const AttentionKind kind = AttentionKind::of(problem);
  MmaScoreGradients<> args{
      {context, problem},
      {context, dout},
      {context, problem, PlanRows::queries, score_gradient_tile(kind.size), kResidentBlocks},
      vectors};
  args.schedule.for_heads(problem.heads_take_turns(), [&] {
    launch(context, variant(kind), {args.schedule.task_count()}, args, problem.parameter());
  });
}

}  // namespace blksprs::cuda::ampere
