#include "core/pattern/plan.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/ampere/arguments.cuh"
#include "cuda/attention/key_splits.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<Decoding<>, AnyScore> kDecode("cuda/attention/ampere/decode.cuh",
                                               "attention_decode", attention_catalogue, kTiled);
const Listed kListed{&kDecode};

auto variant(const AttentionKind& kind) {
  return kDecode(kind.dtype, kind.head.padded(), kind.score);
}

/// Into how many splits to cut each of `blocks`, on a GPU that holds `resident`.
int64_t split_count(const AttentionProblem& problem, TileShape shape, int64_t blocks,
                    int64_t resident) {
  constexpr int64_t kMostSplits = 512;
  const int64_t tiles = planned_tile_estimate(problem.pattern, PlanRows::queries, shape) /
                        leading(problem.pattern.shape(), 2).numel();
  // One wave that is nearly full, or else so many that the last one matters little.
  const int64_t wanted =
      resident % blocks <= resident / 8 ? resident / blocks : 4 * resident / blocks;
  // A split of one tile pays only where tiles are wide, and few in all.
  const int64_t fewest_tiles = problem.k.size(3) > 128 && tiles * blocks <= resident / 4 ? 1 : 2;
  return std::max<int64_t>(std::min({wanted, tiles / fewest_tiles, kMostSplits}), 1);
}

}  // namespace

bool decodes(const AttentionProblem& problem) {
  constexpr int kMostQueries = 16;
  constexpr int kFewestKeys = 256;
  return is_half(problem.q.dtype()) && problem.q.size(2) <= kMostQueries &&
         (problem.paging.defined() || problem.k.size(2) >= kFewestKeys) &&
         !problem.dropout.active() && thread_settings().tile == 0;
}

Variant decode_kernel(const AttentionKind& kind) { return variant(kind); }

void decode(const Context& context, const ScoredProblem& problem, const AttentionOutputs& results) {
  const AttentionKind kind = AttentionKind::of(problem);
  const auto kernel = variant(kind);
  const TileShape shape{static_cast<int>(problem.q.size(2)), decoded_keys(kind.head.padded())};
  const auto pack_heads = static_cast<int>(problem.group_shares_pattern() ? problem.group() : 1);
  const auto pack_blocks = static_cast<int>(ceil_div(pack_heads * shape.rows, 16));
  const int64_t blocks = problem.all_heads() / pack_heads * pack_blocks;
  const int64_t resident = loaded(context, kernel).footprint.blocks * context.multiprocessors();
  const int64_t splits = split_count(problem, shape, blocks, resident);
  const SplitResults parts(context, problem, results, splits, DType::f32);
  const Schedule schedule(context, problem, PlanRows::queries, shape, 1);
  launch(context, kernel, early({.blocks = blocks, .layers = static_cast<unsigned>(splits)}),
         {{context, problem},
          {context, problem.paging, problem.k.size(2), problem.q.size(1)},
          schedule,
          pack_heads,
          pack_blocks,
          results.log_sum_exp.numel(),
          static_cast<int>(results.out.size(3)),
          context.use<float>(parts.out()),
          context.use<float>(parts.log_sum_exp())},
         problem.parameter());
  parts.merge(schedule, shape);
}

}  // namespace blksprs::cuda
