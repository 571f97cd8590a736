#include "cuda/attention/key_splits.hpp"

#include "core/tensor/type_rules.hpp"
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

SplitResults::SplitResults(const Context& context, const ScoredProblem& problem,
                           const AttentionOutputs& whole, int64_t splits, DType dtype)
    : context_(context),
      problem_(problem),
      whole_(whole),
      is_merged_(splits > 1 || dtype != whole.out.dtype()),
      parts_(whole) {
  if (!is_merged_) return;
  Shape shape = whole.out.shape();
  shape[0] *= splits;
  parts_ = {context.allocate(shape, dtype),
            context.allocate(leading(shape, 1), whole.log_sum_exp.dtype())};
}

void SplitResults::merge(const Schedule& schedule, TileShape shape) const {
  if (!is_merged_) return;
  const Shape& rows = whole_.log_sum_exp.shape();
  const auto width = static_cast<int>(whole_.out.size(3));
  const auto splits = static_cast<int>(parts_.out.size(0) / rows[0]);
  constexpr int64_t kResidentWarps = 32;
  const int64_t layers = ceil_div(width, kWarpSize);
  // More warps for each block than fill the GPU once would only add waves.
  const int64_t room = kResidentWarps * context_.multiprocessors() / (rows.numel() * layers);
  const auto warps = static_cast<unsigned>(
      std::clamp<int64_t>(room, 1, std::min<int64_t>(splits, kResidentWarps)));
  const Grid grid{rows.numel(), dim3(warps * kWarpSize), static_cast<unsigned>(layers)};
  with_argument_type(problem_.q.dtype(), [&]<class T>() {
    launch(context_, variant<T>(AttentionKind::of(problem_)), early(grid),
           {context_, problem_, whole_},
           {context_.use(parts_.out),
            is_half(parts_.out.dtype()),
            context_.use<ComputeType<T>>(parts_.log_sum_exp),
            splits,
            width,
            schedule,
            shape,
            {context_, problem_.paging, problem_.k.size(2), problem_.q.size(1)}},
           problem_.parameter());
  });
}

Variant merge_kernel(const AttentionKind& kind) {
  return with_argument_type(kind.dtype, [&]<class T>() -> Variant { return variant<T>(kind); });
}

}  // namespace blksprs::cuda
