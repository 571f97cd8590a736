#include "cuda/attention/selected/passes.hpp"

#include <cmath>
#include <list>

#include "core/tensor/type_rules.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/attention/selected/entries.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/tuning.hpp"

namespace blksprs::cuda::selected {
namespace {

Variants catalogue(int capability);

constexpr Kernel<AttentionInputs<>, Round<>, AnyScore> kForward(
    "cuda/attention/selected/forward.cuh", "attention_forward_selected", catalogue, kTiled);
constexpr Kernel<GradientRedo<>, Round<>, AnyScore> kBackward(
    "cuda/attention/selected/backward.cuh", "attention_backward_selected", catalogue, kTiled);
constexpr auto kMerges = "cuda/attention/selected/merges.cuh";
constexpr Kernel<Round<>, QueryMerge<>> kMergeQueries(kMerges, "attention_merge_queries",
                                                      catalogue);
constexpr Kernel<Round<>, KeyMerge<>> kMergeKeys(kMerges, "attention_merge_keys", catalogue);
constexpr Kernel<GradientRedo<>> kTakeNotes(kMerges, "attention_take_notes", catalogue);
constexpr auto kRedoFile = "cuda/attention/selected/redo.cuh";
template <class T>
constexpr Kernel<AttentionArguments<T>, WholePattern, int64_t, int, AnyScore> kRedo(
    kRedoFile, "attention_redo_selected", catalogue);
template <class T>
constexpr Kernel<GradientRedo<T>, WholePattern, AnyScore> kRedoGradients(
    kRedoFile, "attention_redo_selected_gradients", catalogue);
const Listed kListed{&kForward,
                     &kBackward,
                     &kMergeQueries,
                     &kMergeKeys,
                     &kTakeNotes,
                     &kRedo<void>,
                     &kRedo<double>,
                     &kRedoGradients<void>,
                     &kRedoGradients<double>};

Variants catalogue(int capability) {
  Variants all;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const int size : {64, 128}) {
      const AttentionKind kind{dtype, {size, size}, ScoreType::plain(dtype, false)};
      all = joined({all, selected::kernels_for(kind, Direction::forward, capability),
                    selected::kernels_for(kind, Direction::backward, capability)});
    }
  }
  return all;
}

template <class TaskKernel>
auto task_variant(const TaskKernel& kernel, const AttentionKind& kind, const SelectedTiling& tiling,
                  bool has_wgmma) {
  // A long score calls functions, which wgmma does not allow.
  const bool on_wgmma = has_wgmma && is_half(kind.dtype) && tiling.tile.rows >= kGroupRows &&
                        !kind.score.traits.is_heavy;
  return kernel(kind.dtype, tiling.head.size, tiling.head.value_size, tiling.tile.rows,
                tiling.tile.cols, tiling.by_keys, on_wgmma, kind.score);
}

/// A query gets many shares from tasks by keys, and a key from those by queries.
int shares_at_once(bool are_many) { return are_many ? 8 : 2; }

auto query_merge(DType dtype, const SelectedTiling& tiling, bool softmax) {
  return kMergeQueries(dtype, softmax && !tiling.is_backward, shares_at_once(tiling.by_keys));
}
auto key_merge(DType dtype, const SelectedTiling& tiling) {
  return kMergeKeys(dtype, shares_at_once(!tiling.by_keys));
}

Variants kernels_of(const AttentionKind& kind, const SelectedTiling& tiling, bool has_wgmma) {
  const Variant merge = query_merge(kind.dtype, tiling, kind.score.traits.softmax);
  if (!tiling.is_backward) return {task_variant(kForward, kind, tiling, has_wgmma), merge};
  return {task_variant(kBackward, kind, tiling, has_wgmma), merge, key_merge(kind.dtype, tiling),
          kTakeNotes(kind.dtype)};
}

template <class Redo>
auto redo_variant(const Redo& kernel, const AttentionKind& kind, const FunctionsType& functions) {
  return kernel(kind.dtype, kind.head.padded(), functions, kind.score);
}

Variant redo_variant(Direction direction, const AttentionKind& kind,
                     const FunctionsType& functions) {
  return with_argument_type(kind.dtype, [&]<class T>() -> Variant {
    if (direction == Direction::forward) return redo_variant(kRedo<T>, kind, functions);
    return redo_variant(kRedoGradients<T>, kind, functions);
  });
}

/// One pass over the selected parts of a pattern.
class Pass {
 public:
  Pass(const Context& context, const ScoredProblem& problem, const PatternParts& parts,
       Direction direction)
      : whole(context, problem.pattern),
        context_(context),
        problem_(problem),
        has_earlier_(parts.rest.defined()) {
    Variants kernels{redo_variant(direction, kind, whole.functions())};
    for (const SelectedPart& part :
         std::span(parts.selected)
             .first(has_kernels(context, problem, direction) ? parts.selected.size() : 0)) {
      const ListedPart& own = parts_.emplace_back(context, problem, part, direction);
      kernels = joined(
          {kernels, own.kernels(), kernels_of(kind, own.cuts().tiling, uses_hopper(context))});
    }
    load_together(context, kernels);
  }

  bool is_pair_by_pair() const { return parts_.empty(); }

  /// For each round of each part, runs the tasks and then `merge(round, cuts, whether the results
  /// hold earlier parts)`.
  template <class TaskKernel, class Inputs, class Merge>
  void run(const TaskKernel& kernel, const Inputs& inputs, Merge merge) {
    for (ListedPart& part : parts_) {
      const Cuts& cuts = part.cuts();
      Round<> round{part.units(), 0, 0, cuts.parts, {}, nullptr, {}};
      const int64_t query_shares =
          cuts.units_per_round * cuts.stretch * round.slots() * cuts.pack_heads;
      const int64_t key_shares =
          cuts.units_per_round * round.key_blocks() * round.entries.block_size.value();
      const Tensor of_queries = context_.allocate({query_shares, cuts.query_width}, kind.dtype);
      const Tensor softmaxes =
          context_.allocate({cuts.tiling.is_backward ? 0 : query_shares, 2}, DType::f32);
      const Tensor of_keys = context_.allocate({key_shares, cuts.key_width}, kind.dtype);
      round.of_queries = {context_.use(of_queries), cuts.query_width,
                          cuts.pack_heads % 2 == 0 ? 1U : 0U};
      round.softmaxes = context_.use<float2>(softmaxes);
      round.of_keys = {context_.use(of_keys), cuts.key_width};
      const auto variant = task_variant(kernel, kind, cuts.tiling, uses_hopper(context_));
      const int64_t tasks_per_unit =
          (cuts.tiling.by_keys ? cuts.tasks_per_unit : cuts.stretch) * cuts.parts;
      for (; round.first_unit < round.total(); round.first_unit += round.unit_count) {
        const int64_t left = cuts.units_per_round < cuts.units_per_head
                                 ? cuts.units_per_head - round.first_unit % cuts.units_per_head
                                 : round.total() - round.first_unit;
        round.unit_count = static_cast<uint32_t>(std::min(cuts.units_per_round, left));
        launch(context_, variant,
               early({.blocks = round.unit_count * tasks_per_unit,
                      .layers = static_cast<unsigned>(cuts.tiling.layers())}),
               inputs, round, problem_.parameter());
        merge(round, cuts, has_earlier_);
      }
      has_earlier_ = true;
    }
  }

  void merge_queries(const Round<>& round, const Cuts& cuts, const QueryMerge<>& merge) const {
    const int64_t rows =
        int64_t{round.unit_count} * round.stretch.value() * round.entries.heads.value();
    launch(context_, query_merge(kind.dtype, cuts.tiling, problem_.score.softmax),
           lanes_per_row(rows, round.of_queries.width / 8), round, merge);
  }

  const CompiledPattern whole;

 private:
  const Context& context_;
  const ScoredProblem& problem_;
  bool has_earlier_;
  std::list<ListedPart> parts_;

 public:
  const AttentionKind kind = AttentionKind::of(problem_);
};

}  // namespace

bool has_kernels(const Context& context, const AttentionProblem& problem, Direction direction) {
  // Heads would add to such a bias in no fixed order.
  if (direction == Direction::backward && is_deterministic() && problem.score.bias_learns &&
      problem.score.bias_is_shared())
    return false;
  const AttentionKind kind = AttentionKind::of(problem, ScoreType::plain(problem.q.dtype(), false));
  return tiling_for(kind, direction, false, 1, 1, context.capability()).has_value();
}

void forward(const Context& context, const ScoredProblem& problem, const PatternParts& parts,
             const AttentionOutputs& results) {
  Pass pass(context, problem, parts, Direction::forward);
  if (pass.is_pair_by_pair()) {
    fill(results.log_sum_exp, NAN);
  } else {
    const AttentionArguments<> args(context, problem, results);
    pass.run(kForward, args.in, [&](const Round<>& round, const Cuts& cuts, bool has_earlier) {
      pass.merge_queries(round, cuts,
                         {args.out, has_earlier, problem.parameter().kept_scale.narrow,
                          args.log_sum_exp, args.sinks, args.largest_trusted, nullptr});
    });
  }
  const int64_t rows = results.log_sum_exp.numel();
  const int per_warp = pass.is_pair_by_pair() ? 1 : kWarpSize;
  with_argument_type(pass.kind.dtype, [&]<class T>() {
    launch(context, redo_variant(kRedo<T>, pass.kind, pass.whole.functions()),
           early(thread_per_item(ceil_div(rows, per_warp) * kWarpSize)),
           {context, problem, results}, pass.whole.over(problem.score.batch), rows, per_warp,
           problem.parameter());
  });
}

void backward(const Context& context, const ScoredProblem& problem, const PatternParts& parts,
              const AttentionOutputs& results, const AttentionOutputs& incoming,
              const AttentionGradients& gradients) {
  Pass pass(context, problem, parts, Direction::backward);
  const Tensor notes = allocate_notes(context, results);
  if (pass.is_pair_by_pair()) {
    for (const Tensor& x : {gradients.dq, gradients.dk, gradients.dv}) fill(x, NAN);
  } else {
    const auto all = redo_arguments<void>(context, problem, results, incoming, gradients, notes);
    uint32_t* const needs_redo = &all.state->is_needed;
    launch(context, kTakeNotes(pass.kind.dtype),
           early(thread_per_item(8 * results.log_sum_exp.numel())), all);
    const float scale = problem.parameter().scale.narrow;
    Tensor carried;
    pass.run(kBackward, all, [&](const Round<>& round, const Cuts& cuts, bool has_earlier) {
      pass.merge_queries(round, cuts,
                         {all.grads.dq, has_earlier, scale, nullptr, nullptr, 0, needs_redo});
      const int64_t keys = problem.k.size(2);
      if (round.unit_count < cuts.units_per_head && !carried.defined())
        carried = context.allocate({keys, cuts.key_width}, DType::f32);
      const int64_t rows = ceil_div(round.unit_count, cuts.units_per_head) * keys;
      launch(context, key_merge(pass.kind.dtype, cuts.tiling),
             early(thread_per_item(rows * cuts.key_width / 8)), round,
             {all.grads.dk, all.grads.dv, has_earlier, scale, problem.parameter().kept_scale.narrow,
              static_cast<uint32_t>(cuts.units_per_head), context.use_if_defined<float>(carried),
              needs_redo});
    });
  }
  with_argument_type(pass.kind.dtype, [&]<class T>() {
    auto redo = redo_arguments<T>(context, problem, results, incoming, gradients, notes);
    if (pass.is_pair_by_pair()) redo.args.largest_trusted = 0;
    launch(context, redo_variant(kRedoGradients<T>, pass.kind, pass.whole.functions()),
           early({int64_t{2} * context.multiprocessors()}), redo,
           pass.whole.over(problem.score.batch), problem.parameter());
  });
}

Variants kernels_for(const AttentionKind& kind, Direction direction, int capability) {
  Variants all{redo_variant(direction, kind, FunctionsType::of({}))};
  for (const auto& [by_keys, heads, block_size] :
       {std::tuple(true, 1, 64), {true, 1, 128}, {false, 16, 64}, {false, 64, 1}}) {
    if (const auto tiling = tiling_for(kind, direction, by_keys, heads, block_size, capability))
      all = joined({all, kernels_of(kind, *tiling, capability == kHopper)});
  }
  return all;
}

}  // namespace blksprs::cuda::selected
