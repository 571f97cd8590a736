#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan.hpp"
#include "cuda/attention/gradients/gradient_sums.hpp"
#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/hopper/budgets.cuh"
#include "cuda/attention/hopper/query_gradients.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/task_counter.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr Kernel<WgmmaBackward<>, AnyScore> kBackward("cuda/attention/hopper/backward.cuh",
                                                      "attention_backward_wgmma",
                                                      attention_catalogue, kTiled);
const Listed kListed{&kBackward};

KeyBudget budget_for(const AttentionKind& kind, TileShape tile, int part = 0) {
  return {{kind.head, tile, kind.score.traits}, Passes::two, part};
}

auto variant(const AttentionKind& kind, TileShape tile, Passes passes, int part) {
  return kBackward(kind.dtype, kind.head.size, kind.head.value_size, tile.rows, tile.cols,
                   kind.score, name_of(passes), part);
}

Schedule schedule_by_keys(const Context& context, const ScoredProblem& problem, TileShape tile) {
  const AttentionKind kind = AttentionKind::of(problem);
  const Sharing sharing{.pace = backward_pace(kind), .joins_groups = true};
  return {context, problem, PlanRows::keys, tile, budget_for(kind, tile).blocks(), sharing};
}

void run_by_keys(const Context& context, const ScoredProblem& problem, TileShape tile,
                 Passes passes, const Tensor& dout, const GradientSums& sums,
                 const QueryChores<>& chores, const TaskSource& tasks) {
  const AttentionKind kind = AttentionKind::of(problem);
  WgmmaBackward<> args{tensor_map(context, problem.q, {tile.cols, 64}),
                       tensor_map(context, problem.k, {tile.rows, 64}),
                       tensor_map(context, problem.v, {tile.rows, 64}),
                       tensor_map(context, dout, {tile.cols, 64}),
                       tasks,
                       chores,
                       sums.dk(),
                       sums.dv()};
  tasks.schedule.in_turns(sums.turns(), [&](const Schedule& turn) {
    args.tasks.schedule = turn;
    for (int part = 0; part < budget_for(kind, tile).parts(); ++part) {
      const auto kernel = variant(kind, tile, passes, part);
      launch(context, kernel, early(persistent_grid(context, kernel, turn.task_count())), args,
             problem.parameter());
    }
  });
  sums.finish();
}

/// The heads whose chores the kernel's spare warps would not do in time.
SumMemory::OwnHeads heads_left_by(const Context& context, const ScoredProblem& problem,
                                  TileShape tile, const Schedule& schedule) {
  if (tile.rows < 128 || schedule.heads_in_task() > 1) return SumMemory::kAllHeads;
  const int64_t keys_per_query = planned_tile_estimate(problem.pattern, PlanRows::keys, tile) *
                                 tile.rows * tile.cols /
                                 (node_of(problem.pattern).batch.numel() * problem.q.size(2));
  // They prepare a query in the time that the others take for this many of its keys.
  const int64_t keys_per_chore = tile.cols == 64 ? 1200 : 3000;
  // For a pattern of GPU tensors the count is only a bound.
  const bool keep_ahead = keys_per_query >= keys_per_chore && schedule.outliers() == 0 &&
                          !node_of(problem.pattern).gpu_plans;
  const int64_t blocks = context.multiprocessors();
  return {keep_ahead ? ceil_div(3 * blocks / 2, schedule.rows_per_head()) : problem.all_heads(),
          ceil_div(2 * blocks, schedule.rows_per_head())};
}

void run_one_pass(const Context& context, const ScoredProblem& problem, TileShape tile,
                  const AttentionOutputs& results, const AttentionOutputs& incoming,
                  const AttentionGradients& gradients) {
  const Tensor counter = task_counter(context);
  const TaskSource tasks(context, problem, schedule_by_keys(context, problem, tile), counter);
  const GradientSums sums(context, problem, gradients, tasks.schedule);
  const SumMemory dq(context, problem, results, incoming, gradients.dq,
                     static_cast<int>(round_up(problem.q.size(3), 64)),
                     heads_left_by(context, problem, tile, tasks.schedule));
  run_by_keys(context, problem, tile, Passes::one, incoming.out, sums, dq.chores(), tasks);
  dq.finish();
}

void run_two_passes(const Context& context, const ScoredProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients) {
  const Tensor counter = task_counter(context);
  const Schedule by_queries = schedule_by_queries(context, problem, tile.rows);
  const TaskSource tasks(context, problem, schedule_by_keys(context, problem, tile), counter);
  const GradientSums sums(context, problem, gradients, tasks.schedule, by_queries.splits());
  const VectorMemory vectors(context, problem, results, incoming, tile.cols);
  write_query_gradients(context, problem, tile.rows, by_queries, results.out, incoming.out, vectors,
                        sums.dq());
  QueryChores<> only_vectors{};
  only_vectors.work = {vectors.view(), nullptr};
  run_by_keys(context, problem, tile, Passes::two, incoming.out, sums, only_vectors, tasks);
}

Variants one_pass_variants(const AttentionKind& kind, TileShape tile) {
  return SumMemory::kernels_around(variant(kind, tile, Passes::one, 0), kind.dtype);
}

Variants two_pass_variants(const AttentionKind& kind, TileShape tile) {
  Variants all = query_gradient_variants(kind, tile.rows);
  for (int part = 0; part < budget_for(kind, tile).parts(); ++part)
    all.push_back(variant(kind, tile, Passes::two, part));
  return all;
}

bool fit_two_passes(const AttentionKind& kind, TileShape tile) {
  for (int part = 0; part < budget_for(kind, tile).parts(); ++part) {
    if (!budget_for(kind, tile, part).fits()) return false;
  }
  return has_query_pass(kind, tile.rows);
}

}  // namespace

Kernels<TiledBackward> backward_kernels(const AttentionKind& kind, int capability) {
  const ScoreTraits& score = kind.score.traits;
  if (capability != kHopper || score.is_heavy) return {};
  Kernels<TiledBackward> list;
  const auto one_pass = [&](TileShape tile, double teraflops) {
    if (score.learns && !score.learns_by_keys()) return;
    list.push_back({.run = run_one_pass,
                    .variants = one_pass_variants,
                    .tile = tile,
                    .teraflops = teraflops,
                    .adds_to_dq = true,
                    .splits = !score.learns});
  };
  const auto two_passes = [&](TileShape tile, double teraflops) {
    const bool is_new = list.empty() || list.back().adds_to_dq || list.back().tile.rows > tile.rows;
    if (is_new && fit_two_passes(kind, tile))
      list.push_back({.run = run_two_passes,
                      .variants = two_pass_variants,
                      .tile = tile,
                      .teraflops = teraflops,
                      .splits = !score.learns});
  };
  if (kind.head.larger() > 128) {
    two_passes({128, 64}, 480);
    two_passes({128, 32}, 400);
    two_passes({64, 64}, 300);
    two_passes({64, 32}, 220);
    two_passes({64, 16}, 150);
  } else if (kind.head.larger() > 64) {
    if (kind.head.size > 64) one_pass({128, 64}, 660);
    two_passes({128, 64}, 555);
    if (score.bias_bytes > 0) one_pass({64, 64}, 450);  // the pass by queries has no room for it
    two_passes({64, 64}, 490);
  } else if (score.is_light() && score.is_additive() && !score.learns) {
    one_pass({128, 128}, 560);
    two_passes({128, 128}, 475);
    two_passes({64, 64}, 410);
  } else {
    one_pass({64, 64}, 450);
    two_passes({64, 64}, score.is_light() ? 410 : 300);
  }
  return list;
}

}  // namespace blksprs::cuda::hopper
