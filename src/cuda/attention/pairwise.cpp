#include <array>

#include "blksprs/runtime.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/arguments.cuh"
#include "cuda/attention/key_splits.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::pairwise {
namespace {

constexpr auto kFile = "cuda/attention/pairwise.cuh";
constexpr TileShape kShape = PairwiseArguments<float>::kShape;
constexpr int kResidentBlocks = 4;

/// The second argument says whether there are score terms.
template <class T>
Variants variants(int) {
  return every({{*detail::dtype_of<T>()}, {false, true}});
}

template <class T>
constexpr Kernel<PairwiseArguments<T>, Schedule, uint32_t> kForward(kFile,
                                                                    "attention_forward_pairwise",
                                                                    variants<T>);
template <class T>
constexpr Kernel<PairwiseArguments<T>, Schedule, MatrixStack<T>, const T*, T*, MatrixStack<T>,
                 TermSums<T>, uint32_t>
    kByQueries(kFile, "attention_query_gradients_pairwise", variants<T>);
template <class T>
constexpr Kernel<PairwiseArguments<T>, Schedule, MatrixStack<T>, const T*, MatrixStack<T>,
                 MatrixStack<T>>
    kByKeys(kFile, "attention_key_gradients_pairwise", variants<T>);
const Listed kListed{&kForward<float>,    &kForward<double>, &kByQueries<float>,
                     &kByQueries<double>, &kByKeys<float>,   &kByKeys<double>};

template <class T>
PairwiseArguments<T> arguments(const Context& context, const AttentionProblem& problem,
                               const AttentionOutputs& results) {
  return {{context, problem},
          {context, problem},
          {context, results.out},
          context.use<T>(results.log_sum_exp)};
}

}  // namespace

void forward(const Context& context, const AttentionProblem& problem,
             const AttentionOutputs& results) {
  const Schedule schedule(context, problem, PlanRows::queries, kShape, kResidentBlocks);
  const int64_t resident = kResidentBlocks * context.attribute(cudaDevAttrMultiProcessorCount);
  const int64_t splits =
      is_decoding(problem) ? split_count(problem, kShape, schedule.task_count(), resident) : 1;
  const AttentionOutputs parts = splits > 1 ? allocate_splits(context, results, splits) : results;
  with_float_type(problem.q.dtype(), [&]<class T>(T) {
    launch(context, kForward<T>(problem.q.dtype(), problem.terms.any()),
           {.blocks = schedule.task_count(), .layers = static_cast<unsigned>(splits)},
           arguments<T>(context, problem, parts), schedule, problem.all_heads());
  });
  if (splits > 1) merge_splits(context, parts, results);
}

void backward(const Context& context, const AttentionProblem& problem,
              const AttentionOutputs& results, const AttentionOutputs& incoming,
              const AttentionGradients& gradients, const TermGradients& term_gradients) {
  const Tensor deltas = allocate_like(results.log_sum_exp);
  with_float_type(problem.q.dtype(), [&]<class T>(T) {
    const auto first = kByQueries<T>(problem.q.dtype(), problem.terms.any());
    const auto second = kByKeys<T>(problem.q.dtype(), problem.terms.any());
    load_together(context, std::array<Variant, 2>{first, second});
    const PairwiseArguments<T> args = arguments<T>(context, problem, results);
    const Schedule by_queries(context, problem, PlanRows::queries, kShape, kResidentBlocks);
    const TermSums<T> sums(context, problem, term_gradients);
    sums.in_ordered_parts(
        is_deterministic(), problem.all_heads(), [&](uint32_t first_head, int64_t heads) {
          launch(context, first, {heads * by_queries.rows_per_head()}, args, by_queries,
                 {context, incoming.out}, context.use_if_defined<T>(incoming.log_sum_exp),
                 context.use<T>(deltas), {context, gradients.dq}, sums, first_head);
        });
    const Schedule by_keys(context, problem, PlanRows::keys, kShape, kResidentBlocks);
    launch(context, second, {by_keys.task_count()}, args, by_keys, {context, incoming.out},
           context.use<T>(deltas), {context, gradients.dk}, {context, gradients.dv});
  });
}

}  // namespace blksprs::cuda::pairwise
