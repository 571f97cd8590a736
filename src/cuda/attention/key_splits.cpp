#include "cuda/attention/key_splits.hpp"

#include "core/pattern/plan.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<const void*, const void*, int, int, Floats, StridedLoop<1>, void*> kMerge(
    "cuda/attention/key_splits.cuh", "attention_merge_splits",
    [](int) { return every({wide_floats()}); });
const Listed kListed{&kMerge};

}  // namespace

int64_t split_count(const AttentionProblem& problem, TileShape shape, int64_t blocks,
                    int64_t resident) {
  constexpr int64_t kFewestKeysInPart = 64;
  constexpr int64_t kMostSplits = 512;
  const int64_t rows =
      leading(problem.pattern.shape(), 2).numel() * ceil_div(problem.q.size(2), shape.rows);
  const int64_t keys =
      planned_tile_estimate(problem.pattern, PlanRows::queries, shape) / rows * shape.cols;
  // One wave that is nearly full, or else so many that the last one matters little.
  const int64_t wanted =
      resident % blocks <= resident / 8 ? resident / blocks : 4 * resident / blocks;
  return std::max<int64_t>(std::min({wanted, keys / kFewestKeysInPart, kMostSplits}), 1);
}

AttentionOutputs allocate_splits(const Context& context, const AttentionOutputs& whole,
                                 int64_t splits) {
  Shape shape = whole.out.shape();
  shape[0] *= splits;
  const DType dtype = whole.log_sum_exp.dtype();
  return {context.allocate(shape, dtype), context.allocate(leading(shape, 1), dtype)};
}

void merge_splits(const Context& context, const AttentionOutputs& parts,
                  const AttentionOutputs& whole) {
  const Shape& rows = whole.log_sum_exp.shape();
  const auto width = static_cast<int>(whole.out.size(3));
  const auto splits = static_cast<int>(parts.out.size(0) / rows[0]);
  const Grid grid{rows.numel(), dim3(std::min(splits, 32) * kWarpSize),
                  static_cast<unsigned>(ceil_div(width, kWarpSize))};
  launch(context, kMerge(parts.out.dtype()), early(grid), context.use(parts.out),
         context.use(parts.log_sum_exp), splits, width, {context, whole.out},
         {rows, {leading(whole.out.strides(), 1)}}, context.use(whole.log_sum_exp));
}

}  // namespace blksprs::cuda
