#include "blksprs/runtime.hpp"
#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/query_sums.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda::tensor_cores {
namespace {

constexpr Kernel<TermArguments<>, uint32_t> kTerms(
    "cuda/attention/ampere/term_gradients.cuh", "attention_term_gradients",
    [](int) {
      return every({half_types(), {64, 128, 256}});
    },
    kTiled);
const Listed kListed{&kTerms};

constexpr int kResidentBlocks = 4;

}  // namespace

Variants term_gradient_kernels(const AttentionKind& kind) {
  return {kTerms(kind.dtype, kind.size)};
}

void add_term_gradients(const Context& context, const AttentionProblem& problem,
                        const AttentionOutputs& results, const AttentionOutputs& incoming,
                        const TermGradients& gradients) {
  const AttentionKind kind = AttentionKind::of(problem);
  const SumMemory vectors(context, results, incoming, 0);
  const TermArguments<> args{
      {context, problem},
      {context, incoming.out},
      {context, problem, PlanRows::queries, term_gradient_tile(kind.size), kResidentBlocks},
      vectors.view(),
      {context, problem},
      {context, problem, gradients},
      is_deterministic()};
  args.sums.in_ordered_parts(is_deterministic(), problem.all_heads(),
                             [&](uint32_t first_head, int64_t heads) {
                               launch(context, kTerms(kind.dtype, kind.size),
                                      {heads * args.schedule.rows_per_head()}, args, first_head);
                             });
}

}  // namespace blksprs::cuda::tensor_cores
