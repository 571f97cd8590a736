#include "cuda/attention/query_sums.hpp"

#include "cuda/attention/arguments.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/matrix_stack.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/attention/query_sums.cuh";
Variants halves(int) { return every({half_types()}); }
constexpr Kernel<MatrixStack<>, MatrixStack<>, VectorWriter, QuerySums, int> kPrepare(
    kFile, "attention_query_vectors", halves);
constexpr Kernel<QuerySums, int, float, MatrixStack<>> kRound(kFile, "attention_round_sums", halves,
                                                              kTiled);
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
                     const AttentionOutputs& results, const AttentionOutputs& incoming, int size)
    : context_(context),
      size_(size),
      vectors_(context, problem, results, incoming, QuerySums::kPadding),
      rows_(incoming.out.size(0) * incoming.out.size(1) * vectors_.view().queries),
      sums_(context.allocate({rows_, size}, DType::f32)),
      view_{vectors_.view(), context.use<float4>(sums_)} {
  launch(context, kPrepare(incoming.out.dtype()), early(thread_per_item(8 * rows_)),
         {context, results.out}, {context, incoming.out}, vectors_.view(), view_, size);
}

void SumMemory::finish(float scale, const Tensor& dq) const {
  launch(
      context_, kRound(dq.dtype()),
      early({.blocks = rows_ / QuerySums::kPadding, .layers = static_cast<unsigned>(size_ / 64)}),
      view_, size_, scale, {context_, dq});
}

Variants SumMemory::kernels_around(const Variant& pass, DType dtype) {
  return {kPrepare(dtype), pass, kRound(dtype)};
}

}  // namespace blksprs::cuda
