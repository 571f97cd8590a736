#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/key_splits.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda::tensor_cores {
namespace {

constexpr Kernel<Decoding<>> kDecode(
    "cuda/attention/ampere/decode.cuh", "attention_decode",
    [](int) {
      return every({half_types(), {64, 128, 256}});
    },
    kTiled);
const Listed kListed{&kDecode};

}  // namespace

void decode(const Context& context, const AttentionProblem& problem,
            const AttentionOutputs& results) {
  const AttentionKind kind = AttentionKind::of(problem);
  const auto kernel = kDecode(kind.dtype, kind.size);
  const TileShape shape{static_cast<int>(problem.q.size(2)), Decoding<>::kKeys};
  const bool shares_pattern =
      problem.pattern_batch(0) == problem.pattern_batch(problem.group() - 1);
  const auto pack_heads = static_cast<int>(shares_pattern ? problem.group() : 1);
  const auto pack_blocks = static_cast<int>(ceil_div(pack_heads * shape.rows, 16));
  const int64_t blocks = problem.all_heads() / pack_heads * pack_blocks;
  const int64_t resident =
      loaded(context, kernel).footprint.blocks * context.attribute(cudaDevAttrMultiProcessorCount);
  const int64_t splits = split_count(problem, shape, blocks, resident);
  const AttentionOutputs parts = allocate_splits(context, results, splits);
  const Schedule schedule(context, problem, PlanRows::queries, shape, 1);
  launch(context, kernel, {.blocks = blocks, .layers = static_cast<unsigned>(splits)},
         {{context, problem},
          schedule,
          {context, problem},
          pack_heads,
          pack_blocks,
          results.log_sum_exp.numel(),
          static_cast<int>(results.out.size(3)),
          context.use<float>(parts.out),
          context.use<float>(parts.log_sum_exp)});
  merge_splits(context, problem, schedule, shape, parts, results);
}

}  // namespace blksprs::cuda::tensor_cores
