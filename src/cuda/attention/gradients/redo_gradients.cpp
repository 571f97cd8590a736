#include "cuda/attention/arguments.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {
namespace {

template <class T>
constexpr Kernel<GradientRedo<T>, Schedule, TileShape, AnyScore> kRedo(
    "cuda/attention/gradients/redo_gradients.cuh", "attention_redo_gradients", attention_catalogue);
const Listed kListed{&kRedo<void>, &kRedo<double>};

template <class T>
auto variant(const AttentionKind& kind) {
  return kRedo<T>(kind.dtype, kind.head.padded(), kind.score);
}

}  // namespace

Variant redo_kernel(const AttentionKind& kind) {
  return with_argument_type(kind.dtype, [&]<class T>() -> Variant { return variant<T>(kind); });
}

void redo_gradients(const Context& context, const ScoredProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients) {
  const Tensor notes = allocate_notes(context, results);
  with_argument_type(problem.q.dtype(), [&]<class T>() {
    launch(context, variant<T>(AttentionKind::of(problem)),
           early({int64_t{context.multiprocessors()}}),
           redo_arguments<T>(context, problem, results, incoming, gradients, notes),
           {context, problem, PlanRows::keys, tile, 1}, tile, problem.parameter());
  });
}

}  // namespace blksprs::cuda
