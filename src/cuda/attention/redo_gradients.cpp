#include "cuda/attention/arguments.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda::tensor_cores {
namespace {

constexpr Kernel<GradientRedo<>, AnyScore> kRedo("cuda/attention/redo_gradients.cuh",
                                                 "attention_redo_gradients", attention_catalogue);
const Listed kListed{&kRedo};

auto variant(const AttentionKind& kind) { return kRedo(kind.dtype, kind.size, kind.score); }

}  // namespace

Variant redo_kernel(const AttentionKind& kind) { return variant(kind); }

void redo_gradients(const Context& context, const ScoredProblem& problem, TileShape tile,
                    const AttentionOutputs& results, const AttentionOutputs& incoming,
                    const AttentionGradients& gradients) {
  const Tensor notes = allocate_notes(context, results);
  const GradientArguments<> grads =
      gradient_arguments<void>(context, problem, incoming, gradients, notes);
  const auto heads = static_cast<uint32_t>(problem.all_heads());
  launch(context, variant(AttentionKind::of(problem)),
         early({int64_t{context.attribute(cudaDevAttrMultiProcessorCount)}}),
         {{context, problem, results},
          grads,
          {context, problem, PlanRows::keys, tile, 1},
          tile,
          redo_state(context),
          heads,
          problem.heads_take_turns() ? heads : 1},
         problem.parameter());
}

}  // namespace blksprs::cuda::tensor_cores
