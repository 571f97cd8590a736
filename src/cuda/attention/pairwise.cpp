#include <array>

#include "blksprs/runtime.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::pairwise {
namespace {

constexpr auto kFile = "cuda/attention/pairwise.cuh";
constexpr int kResidentBlocks = 4;

/// The second argument says whether there are score terms or dropout.
template <class T>
Variants variants(int) {
  return every({{std::is_void_v<T> ? DType::f32 : DType::f64}, {false, true}});
}

template <class T>
constexpr Kernel<AttentionArguments<T>, Schedule, uint32_t> kForward(kFile,
                                                                     "attention_forward_pairwise",
                                                                     variants<T>);
template <class T>
constexpr Kernel<AttentionArguments<T>, GradientArguments<T>, Schedule, uint32_t> kByQueries(
    kFile, "attention_query_gradients_pairwise", variants<T>);
template <class T>
constexpr Kernel<AttentionArguments<T>, GradientArguments<T>, Schedule> kByKeys(
    kFile, "attention_key_gradients_pairwise", variants<T>);
const Listed kListed{&kForward<void>,     &kForward<double>, &kByQueries<void>,
                     &kByQueries<double>, &kByKeys<void>,    &kByKeys<double>};

}  // namespace

void forward(const Context& context, const AttentionProblem& problem,
             const AttentionOutputs& results) {
  const Schedule schedule(context, problem, PlanRows::queries, kPairwiseTile, kResidentBlocks);
  const int64_t resident = kResidentBlocks * context.attribute(cudaDevAttrMultiProcessorCount);
  const int64_t splits = is_decoding(problem)
                             ? split_count(problem, kPairwiseTile, schedule.task_count(), resident)
                             : 1;
  const AttentionOutputs parts = splits > 1 ? allocate_splits(context, results, splits) : results;
  with_argument_type(problem, [&]<class T>() {
    launch(context, kForward<T>(problem.q.dtype(), !problem.is_plain()),
           {.blocks = schedule.task_count(), .layers = static_cast<unsigned>(splits)},
           {context, problem, parts}, schedule, problem.all_heads());
  });
  if (splits > 1) merge_splits(context, problem, schedule, kPairwiseTile, parts, results);
}

void backward(const Context& context, const AttentionProblem& problem,
              const AttentionOutputs& results, const AttentionOutputs& incoming,
              const AttentionGradients& gradients, const TermGradients& term_gradients) {
  const Tensor notes = allocate_notes(context, results);
  with_argument_type(problem, [&]<class T>() {
    const auto first = kByQueries<T>(problem.q.dtype(), !problem.is_plain());
    const auto second = kByKeys<T>(problem.q.dtype(), !problem.is_plain());
    load_together(context, std::array<Variant, 2>{first, second});
    const AttentionArguments<T> args(context, problem, results);
    const auto grads =
        gradient_arguments<T>(context, problem, incoming, gradients, term_gradients, notes);
    const Schedule by_queries(context, problem, PlanRows::queries, kPairwiseTile, kResidentBlocks);
    grads.sums.in_ordered_parts(is_deterministic(), problem.all_heads(),
                                [&](uint32_t first_head, int64_t heads) {
                                  launch(context, first, {heads * by_queries.rows_per_head()}, args,
                                         grads, by_queries, first_head);
                                });
    const Schedule by_keys(context, problem, PlanRows::keys, kPairwiseTile, kResidentBlocks);
    launch(context, second, {by_keys.task_count()}, args, grads, by_keys);
  });
}

}  // namespace blksprs::cuda::pairwise
