#include "cuda/attention/group_sums.hpp"

#include "blksprs/runtime.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<Floats, int64_t, int, StridedLoop<2>, int64_t, Floats> kSum(
    "cuda/attention/group_sums.cuh", "attention_group_sums",
    [](int) { return every({wide_floats()}); });
const Listed kListed{&kSum};

HeadTurns turns_for(const Context& context, const AttentionProblem& problem) {
  if (problem.group() == 1 || !is_deterministic()) return {};
  // Four waves of large blocks, so that the end of the last matters little.
  const int64_t wanted_keys = int64_t{4} * 128 * context.attribute(cudaDevAttrMultiProcessorCount);
  const int64_t at_once = ceil_div(wanted_keys, leading(problem.k.shape(), 1).numel());
  const int64_t turns = ceil_div(problem.group(), at_once);
  return {static_cast<uint32_t>(problem.group()),
          static_cast<uint32_t>(ceil_div(problem.group(), turns))};
}

void add_copies(const Context& context, const Tensor& sums, const Tensor& out) {
  const int width = 16 / element_size(sums.dtype());
  const auto copies = static_cast<int>(sums.size(1) / out.size(1));
  const Shape packs = concatenated(leading(out.shape(), 1), {out.size(3) / width});
  const Shape from{sums.strides()[0], sums.strides()[1] * copies, sums.strides()[2], width};
  const Shape to = concatenated(leading(out.strides(), 1), {width});
  launch(context, kSum(sums.dtype()), early(thread_per_item(packs.numel())), {context, sums},
         sums.strides()[1], copies, {packs, {from, to}}, packs.numel(), {context, out});
}

}  // namespace

GroupSums::GroupSums(const Context& context, const AttentionProblem& problem,
                     const AttentionGradients& gradients)
    : context_(context),
      gradients_(gradients),
      group_(static_cast<uint32_t>(problem.group())),
      turns_(turns_for(context, problem)) {
  if (group_ == 1) return;
  const Tensor& dk = gradients.dk;
  const int64_t cols = dk.size(3) + gradients.dv.size(3);
  const Tensor both = context.allocate_zeros(
      {dk.size(0), dk.size(1) * turns_.at_once, dk.size(2), cols}, compute_type(dk.dtype()));
  dk_sums_ = slice_view(both, 3, 0, dk.size(3));
  dv_sums_ = slice_view(both, 3, dk.size(3), gradients.dv.size(3));
}

void GroupSums::finish() const {
  if (group_ == 1) return;
  add_copies(context_, dk_sums_, gradients_.dk);
  add_copies(context_, dv_sums_, gradients_.dv);
}

Variant GroupSums::finishing_kernel(DType dtype) { return kSum(compute_type(dtype)); }

}  // namespace blksprs::cuda
