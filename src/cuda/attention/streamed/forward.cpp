#include "core/tensor/type_rules.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/attention/streamed/arguments.cuh"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::streamed {
namespace {

template <class T>
constexpr Kernel<StreamedForward<T>, AnyScore> kForward("cuda/attention/streamed/forward.cuh",
                                                        "attention_forward_streamed",
                                                        attention_catalogue, kTiled);
const Listed kListed{&kForward<void>, &kForward<double>};

template <class T>
auto variant(const AttentionKind& kind) {
  return kForward<T>(kind.dtype, kind.head.padded(),
                     static_cast<int>(round_up(kind.head.value_size, 32)), kind.score,
                     digits_of(kind));
}

Variants variants(const AttentionKind& kind, TileShape) {
  return with_argument_type(kind.dtype, [&]<class T>() { return Variants{variant<T>(kind)}; });
}

void run(const Context& context, const ScoredProblem& problem, TileShape tile,
         const AttentionOutputs& results) {
  const Schedule schedule(context, problem, PlanRows::queries, tile, kStreamedBlocks,
                          {kStreamedPace});
  const SplitResults split(context, problem, results, schedule.splits(), results.out.dtype());
  with_argument_type(problem.q.dtype(), [&]<class T>() {
    launch(context, variant<T>(AttentionKind::of(problem)), early({schedule.task_count()}),
           {split.arguments<T>(), schedule}, problem.parameter());
  });
  split.merge(schedule, tile);
}

}  // namespace

const char* digits_of(const AttentionKind& kind) {
  return kind.takes_tf32 || is_half(kind.dtype) ? "Digits::tf32" : "Digits::all";
}

TiledKernel<TiledForward> forward_kernel(const AttentionKind&) {
  return {run, variants, {kStreamedRows, kStreamedRows}};
}

}  // namespace blksprs::cuda::streamed
