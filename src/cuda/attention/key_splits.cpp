#include "cuda/attention/key_splits.hpp"

#include "core/pattern/plan.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {
namespace {

template <class T>
constexpr Kernel<AttentionArguments<T>, Splits<T>, AnyScore> kMerge("cuda/attention/key_splits.cuh",
                                                                    "attention_merge_splits",
                                                                    attention_catalogue);
const Listed kListed{&kMerge<void>, &kMerge<double>};

template <class T>
auto variant(const AttentionKind& kind) {
  return kMerge<T>(kind.dtype, std::max(kind.head.padded(), 256), kind.score);
}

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

void merge_splits(const Context& context, const ScoredProblem& problem, const Schedule& schedule,
                  TileShape shape, const AttentionOutputs& parts, const AttentionOutputs& whole) {
  const Shape& rows = whole.log_sum_exp.shape();
  const auto width = static_cast<int>(whole.out.size(3));
  const auto splits = static_cast<int>(parts.out.size(0) / rows[0]);
  constexpr int64_t kResidentWarps = 32;
  const int64_t layers = ceil_div(width, kWarpSize);
  // More warps for each block than fill the GPU once would only add waves.
  const int64_t room =
      kResidentWarps * context.attribute(cudaDevAttrMultiProcessorCount) / (rows.numel() * layers);
  const auto warps = static_cast<unsigned>(
      std::clamp<int64_t>(room, 1, std::min<int64_t>(splits, kResidentWarps)));
  const Grid grid{rows.numel(), dim3(warps * kWarpSize), static_cast<unsigned>(layers)};
  with_argument_type(problem.q.dtype(), [&]<class T>() {
    using Scalar = ComputeType<T>;
    launch(context, variant<T>(AttentionKind::of(problem)), early(grid), {context, problem, whole},
           {context.use<Scalar>(parts.out), context.use<Scalar>(parts.log_sum_exp), splits, width,
            schedule, shape},
           problem.parameter());
  });
}

Variant merge_kernel(const AttentionKind& kind) {
  return with_argument_type(kind.dtype, [&]<class T>() -> Variant { return variant<T>(kind); });
}

}  // namespace blksprs::cuda
