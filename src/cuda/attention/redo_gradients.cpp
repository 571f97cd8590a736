#include "blksprs/runtime.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda::tensor_cores {
namespace {

constexpr Kernel<GradientRedo<>> kRedo(
    "cuda/attention/redo_gradients.cuh", "attention_redo_gradients", [](int) {
      return every({half_types(), {64, 128, 256}, {false, true}});
    });
const Listed kListed{&kRedo};

auto variant(const AttentionKind& kind) { return kRedo(kind.dtype, kind.size, !kind.is_plain); }

}  // namespace

Variants redo_kernels(const AttentionKind& kind) { return {variant(kind)}; }

void redo_gradients(const Context& context, const AttentionProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients, const TermGradients& term_gradients) {
  const Tensor notes = allocate_notes(context, results);
  const GradientArguments<> grads =
      gradient_arguments<void>(context, problem, incoming, gradients, term_gradients, notes);
  const auto heads = static_cast<uint32_t>(problem.all_heads());
  launch(context, variant(AttentionKind::of(problem)),
         early({int64_t{context.attribute(cudaDevAttrMultiProcessorCount)}}),
         {{context, problem, results},
          grads,
          {context, problem, PlanRows::keys, tile, 1},
          tile,
          redo_state(context),
          heads,
          grads.sums.dbias_is_shared && is_deterministic() ? heads : 1});
}

}  // namespace blksprs::cuda::tensor_cores
