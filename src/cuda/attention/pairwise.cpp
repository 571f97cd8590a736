#include <array>

#include "cuda/attention/arguments.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::pairwise {
namespace {

constexpr auto kFile = "cuda/attention/pairwise.cuh";
constexpr int kResidentBlocks = 4;

template <class T>
constexpr Kernel<AttentionArguments<T>, Schedule, uint32_t, AnyScore> kForward(
    kFile, "attention_forward_pairwise", attention_catalogue);
template <class T>
constexpr Kernel<AttentionArguments<T>, GradientArguments<T>, Schedule, AnyScore> kByQueries(
    kFile, "attention_query_gradients_pairwise", attention_catalogue);
template <class T>
constexpr Kernel<AttentionArguments<T>, GradientArguments<T>, Schedule, AnyScore> kByKeys(
    kFile, "attention_key_gradients_pairwise", attention_catalogue);
const Listed kListed{&kForward<void>,     &kForward<double>, &kByQueries<void>,
                     &kByQueries<double>, &kByKeys<void>,    &kByKeys<double>};

template <class T>
Variants kernels_as(const AttentionKind& kind, Direction direction) {
  if (direction == Direction::forward) return {kForward<T>(kind.dtype, kind.score)};
  return {kByQueries<T>(kind.dtype, kind.score), kByKeys<T>(kind.dtype, kind.score)};
}

}  // namespace

Variants kernels_for(const AttentionKind& kind, Direction direction) {
  return (kind.dtype == DType::f64 ? kernels_as<double> : kernels_as<void>)(kind, direction);
}

void forward(const Context& context, const ScoredProblem& problem,
             const AttentionOutputs& results) {
  const Schedule schedule(context, problem, PlanRows::queries, kPairwiseTile, kResidentBlocks);
  const int64_t resident = kResidentBlocks * context.attribute(cudaDevAttrMultiProcessorCount);
  const int64_t splits = is_decoding(problem)
                             ? split_count(problem, kPairwiseTile, schedule.task_count(), resident)
                             : 1;
  const AttentionOutputs parts = splits > 1 ? allocate_splits(context, results, splits) : results;
  with_argument_type(problem, [&]<class T>() {
    AttentionArguments<T> args(context, problem, parts);
    if (splits > 1) args.sinks = nullptr;  // the merge adds them
    launch(context, kForward<T>(problem.q.dtype(), problem.type()),
           {.blocks = schedule.task_count(), .layers = static_cast<unsigned>(splits)}, args,
           schedule, problem.all_heads(), problem.parameter());
  });
  if (splits > 1) merge_splits(context, problem, schedule, kPairwiseTile, parts, results);
}

void backward(const Context& context, const ScoredProblem& problem, const AttentionOutputs& results,
              const AttentionOutputs& incoming, const AttentionGradients& gradients) {
  const Tensor notes = allocate_notes(context, results);
  with_argument_type(problem, [&]<class T>() {
    const auto first = kByQueries<T>(problem.q.dtype(), problem.type());
    const auto second = kByKeys<T>(problem.q.dtype(), problem.type());
    load_together(context, std::array<Variant, 2>{first, second});
    const AttentionArguments<T> args(context, problem, results);
    const auto grads = gradient_arguments<T>(context, problem, incoming, gradients, notes);
    Schedule by_queries(context, problem, PlanRows::queries, kPairwiseTile, kResidentBlocks);
    by_queries.for_heads(problem.heads_take_turns(), [&] {
      launch(context, first, {by_queries.task_count()}, args, grads, by_queries,
             problem.parameter());
    });
    const Schedule by_keys(context, problem, PlanRows::keys, kPairwiseTile, kResidentBlocks);
    launch(context, second, {by_keys.task_count()}, args, grads, by_keys, problem.parameter());
  });
}

}  // namespace blksprs::cuda::pairwise
