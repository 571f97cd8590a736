#include "cuda/attention/arguments.hpp"
#include "cuda/attention/gradients/gradient_sums.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/streamed/arguments.cuh"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::streamed {
namespace {

template <class T>
constexpr Kernel<StreamedBackward<T>, AnyScore> kBackward("cuda/attention/streamed/backward.cuh",
                                                          "attention_backward_streamed",
                                                          attention_catalogue, kTiled);
const Listed kListed{&kBackward<void>, &kBackward<double>};

/// One launch.
struct Pass {
  template <class T>
  auto variant(const AttentionKind& kind) const {
    return kBackward<T>(kind.dtype,
                        rows == PlanRows::queries ? "PlanRows::queries" : "PlanRows::keys", scored,
                        valued, tile.cols, kind.score, digits_of(kind));
  }

  PlanRows rows;
  /// How many columns of dq or dk a block sums, and how many of dv.
  int scored;
  int valued;
  int layers;
  TileShape tile;
};

/// That by queries comes first.
std::vector<Pass> passes_for(const AttentionKind& kind) {
  const int most = kind.most_summed_columns();
  const auto layers = [&](int size) { return static_cast<int>(ceil_div(size, most)); };
  const auto part = [&](int size) {
    return static_cast<int>(round_up(ceil_div(size, layers(size)), 32));
  };
  // Registers that the sums leave free can hold the scores of a larger tile.
  const auto tile_beside = [&](int summed) {
    return TileShape{kStreamedRows, summed <= most / 2 && kind.dtype != DType::f64 ? 64 : 32};
  };
  const auto [size, value_size] = kind.head;
  const Pass by_queries{PlanRows::queries, part(size), 0, layers(size), tile_beside(part(size))};
  if (const auto both = static_cast<int>(round_up(size, 32) + round_up(value_size, 32));
      both <= most)
    return {by_queries, {PlanRows::keys, part(size), part(value_size), 1, tile_beside(both)}};
  return {by_queries,
          {PlanRows::keys, part(size), 0, layers(size), tile_beside(most)},
          {PlanRows::keys, 0, part(value_size), layers(value_size), tile_beside(most)}};
}

Variants variants(const AttentionKind& kind, TileShape) {
  Variants all;
  with_argument_type(kind.dtype, [&]<class T>() {
    for (const Pass& pass : passes_for(kind)) all.push_back(pass.variant<T>(kind));
  });
  return all;
}

void run(const Context& context, const ScoredProblem& problem, TileShape,
         const AttentionOutputs& results, const AttentionOutputs& incoming,
         const AttentionGradients& gradients) {
  const AttentionKind kind = AttentionKind::of(problem);
  const Tensor notes = allocate_notes(context, results);
  const std::vector<Pass> passes = passes_for(kind);
  const auto schedule_of = [&](const Pass& pass) {
    return Schedule(context, problem, pass.rows, pass.tile, kStreamedBlocks,
                    {backward_pace(kind, kStreamedPace)});
  };
  const Schedule by_queries = schedule_of(passes.front());
  const Schedule by_keys = schedule_of(passes.back());  // all those have one tile
  const GradientSums sums(context, problem, gradients, by_keys, by_queries.splits());
  with_argument_type(problem.q.dtype(), [&]<class T>() {
    const auto grads = gradient_arguments<T>(context, problem, incoming, gradients, notes);
    for (const Pass& pass : passes) {
      const auto launch_turn = [&](const Schedule& turn) {
        launch(context, pass.variant<T>(kind),
               early({.blocks = turn.task_count(), .layers = static_cast<unsigned>(pass.layers)}),
               {{context, problem, results},
                turn,
                grads,
                sums.dq<T>(),
                sums.dk<T>(),
                sums.dv<T>(),
                &redo_state(context)->is_needed},
               problem.parameter());
      };
      if (pass.rows == PlanRows::queries) {
        by_queries.in_turns(problem.turns_for_bias(), launch_turn);
      } else {
        by_keys.in_turns(sums.turns(), launch_turn);
      }
    }
  });
  sums.finish();
}

}  // namespace

TiledKernel<TiledBackward> backward_kernel(const AttentionKind& kind) {
  return {run, variants, passes_for(kind).back().tile};
}

}  // namespace blksprs::cuda::streamed
