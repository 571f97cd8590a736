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
  const Schedule schedule(context, problem, PlanRows::queries, tile, kStreamedBlocks);
  const int64_t resident = kStreamedBlocks * context.attribute(cudaDevAttrMultiProcessorCount);
  const bool is_split = is_decoding(problem) && !is_half(problem.q.dtype());
  const int64_t splits = is_split ? split_count(problem, tile, schedule.task_count(), resident) : 1;
  const AttentionOutputs parts = splits > 1 ? allocate_splits(context, results, splits) : results;
  with_argument_type(problem.q.dtype(), [&]<class T>() {
    StreamedForward<T> args{{context, problem, parts}, schedule};
    if (splits > 1) args.sinks = nullptr;  // the merge adds them
    launch(context, variant<T>(AttentionKind::of(problem)),
           {.blocks = schedule.task_count(), .layers = static_cast<unsigned>(splits)}, args,
           problem.parameter());
  });
  if (splits > 1) merge_splits(context, problem, schedule, tile, parts, results);
}

}  // namespace

const char* digits_of(const AttentionKind& kind) {
  return kind.takes_tf32 || is_half(kind.dtype) ? "Digits::tf32" : "Digits::all";
}

TiledKernel<TiledForward> forward_kernel(const AttentionKind&) {
  return {run, variants, {kStreamedRows, kStreamedRows}};
}

}  // namespace blksprs::cuda::streamed
