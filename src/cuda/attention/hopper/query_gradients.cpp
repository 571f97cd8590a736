#include "cuda/attention/hopper/query_gradients.hpp"

#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/budgets.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr Kernel<WgmmaQueryGradients<>, AnyScore> kByQueries(
    "cuda/attention/hopper/query_gradients.cuh", "attention_query_gradients_wgmma",
    attention_catalogue, kTiled);
const Listed kListed{&kByQueries};

/// With the most keys in a tile that fit, if any do.
QueryBudget budget_for(const AttentionKind& kind, int rows) {
  const bool is_spare = kind.head.larger() == 64 && rows == 128;
  QueryBudget budget{{kind.head, {rows, is_spare ? 128 : 64}, kind.score.traits}};
  while (!budget.fits() && !budget.is_narrow() && budget.tile.cols > rows / 4)
    budget.tile.cols /= 2;
  return budget;
}

auto variant(const AttentionKind& kind, TileShape tile, int part) {
  return kByQueries(kind.dtype, kind.head.size, kind.head.value_size, tile.rows, tile.cols,
                    kind.score, part);
}

}  // namespace

bool has_query_pass(const AttentionKind& kind, int rows) { return budget_for(kind, rows).fits(); }

Variants query_gradient_variants(const AttentionKind& kind, int rows) {
  const QueryBudget budget = budget_for(kind, rows);
  Variants all;
  for (int part = 0; part < budget.parts(); ++part) all.push_back(variant(kind, budget.tile, part));
  return all;
}

Schedule schedule_by_queries(const Context& context, const ScoredProblem& problem, int rows) {
  const AttentionKind kind = AttentionKind::of(problem);
  const QueryBudget budget = budget_for(kind, rows);
  Schedule schedule(context, problem, PlanRows::queries, budget.tile, budget.blocks(),
                    {backward_pace(kind)});
  schedule.descend();
  return schedule;
}

void write_query_gradients(const Context& context, const ScoredProblem& problem, int rows,
                           const Schedule& schedule, const Tensor& out, const Tensor& dout,
                           const VectorMemory& vectors, const SummedGradient<>& dq) {
  const AttentionKind kind = AttentionKind::of(problem);
  const QueryBudget budget = budget_for(kind, rows);
  const TileShape tile = budget.tile;
  const Tensor counter = task_counter(context);
  WgmmaQueryGradients<> args{tensor_map(context, problem.q, {tile.rows, 64}),
                             tensor_map(context, dout, {tile.rows, 64}),
                             tensor_map(context, out, {tile.rows, 64}),
                             tensor_map(context, problem.k, {tile.cols, 64}),
                             tensor_map(context, problem.v, {tile.cols, 64}),
                             {context, problem, schedule, counter},
                             vectors.view(),
                             {context, out},
                             dq};
  for (int part = 0; part < budget.parts(); ++part) {
    const auto kernel = variant(kind, tile, part);
    schedule.in_turns(
        part == 0 ? problem.turns_for_bias() : HeadTurns(), [&](const Schedule& turn) {
          args.tasks.schedule = turn;
          launch(context, kernel, early(persistent_grid(context, kernel, turn.task_count())), args,
                 problem.parameter());
        });
  }
}

}  // namespace blksprs::cuda::hopper
