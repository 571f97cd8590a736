#include "cuda/attention/gradients/query_sums.hpp"

#include "cuda/attention/arguments.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/matrix_stack.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/attention/gradients/query_sums.cuh";
Variants halves(int) { return every({half_types()}); }
constexpr Kernel<QueryChores<>> kPrepare(kFile, "attention_query_vectors", halves);
constexpr Kernel<QueryChores<>> kRound(kFile, "attention_round_sums", halves, kTiled);
const Listed kListed{&kPrepare, &kRound};

}  // namespace

VectorMemory::VectorMemory(const Context& context, const ScoredProblem& problem,
                           const AttentionOutputs& results, const AttentionOutputs& incoming,
                           int padding) {
  const Tensor& dout = incoming.out;
  const int64_t queries = round_up(dout.size(2), padding);
  const int64_t rows = dout.size(0) * dout.size(1) * queries;
  memory_ = context.allocate({2, rows}, DType::f32);
  auto* const floats = context.use<float>(memory_);
  view_ = {{static_cast<int>(queries), floats, floats + rows, &redo_state(context)->is_needed},
           static_cast<int>(dout.size(2)),
           largest_trusted(dout.dtype()),
           context.use<float>(results.log_sum_exp),
           context.use_if_defined<float>(incoming.log_sum_exp),
           context.use_if_defined<float>(problem.score.sinks),
           context.use_if_defined<float>(problem.dsinks)};
}

SumMemory::SumMemory(const Context& context, const ScoredProblem& problem,
                     const AttentionOutputs& results, const AttentionOutputs& incoming,
                     const Tensor& dq, int size, OwnHeads own)
    : context_(context),
      dtype_(dq.dtype()),
      vectors_(context, problem, results, incoming, QuerySums::kPadding),
      sums_(context.allocate({problem.all_heads(), vectors_.view().queries, size}, DType::f32)),
      progress_(context.allocate({problem.all_heads(), sizeof(HeadProgress) / 4}, DType::i32)),
      chores_{{context, results.out},
              {context, incoming.out},
              {context, dq},
              vectors_.view(),
              {vectors_.view(), context.use<float4>(sums_)},
              size,
              static_cast<float>(problem.scale),
              static_cast<uint32_t>(problem.all_heads()),
              static_cast<uint32_t>(std::min(own.to_prepare, problem.all_heads())),
              static_cast<uint32_t>(std::max<int64_t>(problem.all_heads() - own.to_round, 0)),
              context.use<HeadProgress>(progress_)} {
  const int64_t rows = chores_.first_prepared_late * sums_.size(1);
  launch(context, kPrepare(dtype_), early(thread_per_item(8 * rows)), chores_);
}

void SumMemory::finish() const {
  launch(context_, kRound(dtype_),
         early({.blocks = sums_.size(0) * sums_.size(1) / QuerySums::kPadding,
                .layers = static_cast<unsigned>(chores_.size / 64)}),
         chores_);
}

Variants SumMemory::kernels_around(const Variant& pass, DType dtype) {
  return {kPrepare(dtype), pass, kRound(dtype)};
}

}  // namespace blksprs::cuda
