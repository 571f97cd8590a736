#include "cuda/attention/gradients/gradient_sums.hpp"
#include "cuda/attention/gradients/query_sums.hpp"
#include "cuda/attention/hopper/arguments.cuh"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace blksprs::cuda::hopper {
namespace {

constexpr auto kFile = "cuda/attention/hopper/sweep_passes.cuh";
constexpr Kernel<Sweep<AttentionArguments<>>, AnyScore> kOutput(kFile, "attention_sweep",
                                                                attention_catalogue, kTiled);
constexpr Kernel<Sweep<SweptQueryGradients<>>, AnyScore> kByQueries(kFile, "attention_sweep",
                                                                    attention_catalogue, kTiled);
constexpr Kernel<Sweep<SweptKeyGradients<>>, AnyScore> kByKeys(kFile, "attention_sweep",
                                                               attention_catalogue, kTiled);
const Listed kListed{&kOutput, &kByQueries, &kByKeys};

/// A TileGuard names these kernels by this many rows.
constexpr int kNamedRows = 256;

template <class Arguments>
struct Pass {
  Pass(const Kernel<Sweep<Arguments>, AnyScore>& kernel, const char* name,
       const AttentionKind& kind, PlanRows plan_rows, int groups)
      : variant(kernel(name, kind.dtype, kind.head.padded(), groups, kind.score)),
        rows(plan_rows),
        warps(4 * groups),
        stage_rows(swept_rows(kind.head.padded())) {}

  double sweeps_per_named_rows() const { return double{kNamedRows} / (warps * kSweptTile.rows); }

  Schedule schedule_of(const Context& context, const ScoredProblem& problem) const {
    return {context, problem, rows, kSweptTile, warps};
  }

  void run(const Context& context, const ScoredProblem& problem, const Schedule& schedule,
           const Tensor& scored, const Tensor& other, const Arguments& arguments) const {
    const int64_t heads = schedule.heads();
    const int64_t count = schedule.rows_per_head();
    // Too many outliers would take longer one by one than side by side.
    const int64_t long_rows =
        schedule.outliers() <= ceil_div(count, warps) ? schedule.outliers() : 0;
    // Parts take equally long, so there are as many as fill the last wave.
    const int64_t fewest = heads * (long_rows + ceil_div(count - long_rows, warps));
    const int64_t parts = std::min(round_up(fewest, context.multiprocessors()) / heads, count);
    launch(context, variant, persistent_grid(context, variant, heads * parts),
           {tensor_map(context, scored, {stage_rows, 64}),
            tensor_map(context, other, {stage_rows, 64}), schedule, arguments,
            static_cast<uint32_t>(scored.size(1)),
            static_cast<uint32_t>(problem.q.size(1) / scored.size(1)),
            static_cast<uint32_t>(long_rows), static_cast<uint32_t>(parts),
            static_cast<int>(scored.size(2))},
           problem.parameter());
  }

  TypedVariant<Sweep<Arguments>, AnyScore> variant;
  PlanRows rows;
  int warps;
  int stage_rows;
};

// Each pass has as many warpgroups as its registers allow.
Pass<AttentionArguments<>> output_pass(const AttentionKind& kind) {
  return {kOutput, "OutputPass", kind, PlanRows::queries, kind.head.padded() == 64 ? 6 : 3};
}
Pass<SweptQueryGradients<>> query_pass(const AttentionKind& kind) {
  return {kByQueries, "QueryGradientPass", kind, PlanRows::queries,
          kind.head.padded() == 64 ? 4 : 2};
}
Pass<SweptKeyGradients<>> key_pass(const AttentionKind& kind) {
  return {kByKeys, "KeyGradientPass", kind, PlanRows::keys, kind.head.padded() == 64 ? 3 : 2};
}

void forward(const Context& context, const ScoredProblem& problem, TileShape,
             const AttentionOutputs& results) {
  const auto pass = output_pass(AttentionKind::of(problem));
  pass.run(context, problem, pass.schedule_of(context, problem), problem.k, problem.v,
           {context, problem, results});
}

void backward(const Context& context, const ScoredProblem& problem, TileShape,
              const AttentionOutputs& results, const AttentionOutputs& incoming,
              const AttentionGradients& gradients) {
  const auto by_queries = query_pass(AttentionKind::of(problem));
  const auto by_keys = key_pass(AttentionKind::of(problem));
  const Schedule schedule = by_keys.schedule_of(context, problem);
  const GradientSums sums(context, problem, gradients, schedule);
  const Tensor& dout = incoming.out;
  const VectorMemory vectors(context, problem, results, incoming, by_keys.stage_rows);
  by_queries.run(context, problem, by_queries.schedule_of(context, problem), problem.k, problem.v,
                 {{context, problem.q},
                  {context, dout},
                  {context, results.out},
                  {context, gradients.dq},
                  vectors.view()});
  schedule.in_turns(sums.turns(), [&](const Schedule& turn) {
    by_keys.run(context, problem, turn, problem.q, dout,
                {{context, problem.k},
                 {context, problem.v},
                 sums.dk(),
                 sums.dv(),
                 vectors.view(),
                 static_cast<uint32_t>(problem.group())});
  });
  sums.finish();
}

Variants forward_variants(const AttentionKind& kind, TileShape) {
  return {output_pass(kind).variant};
}
Variants backward_variants(const AttentionKind& kind, TileShape) {
  return {query_pass(kind).variant, key_pass(kind).variant};
}

bool can_sweep(const AttentionKind& kind, int capability) {
  const ScoreTraits& score = kind.score.traits;
  return capability == kHopper && score.is_light() && !score.drops && kind.head.padded() <= 128;
}

}  // namespace

Kernels<TiledForward> forward_sweeps(const AttentionKind& kind, int capability) {
  if (!can_sweep(kind, capability)) return {};
  return {{forward, forward_variants, kSweptTile, 210 * kind.head.unpadded_share(), kNamedRows,
           output_pass(kind).sweeps_per_named_rows()}};
}

Kernels<TiledBackward> backward_sweeps(const AttentionKind& kind, int capability) {
  if (!can_sweep(kind, capability) || kind.score.traits.learns) return {};
  const double sweeps =
      query_pass(kind).sweeps_per_named_rows() + key_pass(kind).sweeps_per_named_rows();
  return {{backward, backward_variants, kSweptTile, 185 * kind.head.unpadded_share(), kNamedRows,
           sweeps}};
}

}  // namespace blksprs::cuda::hopper
