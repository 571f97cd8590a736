#include "cuda/attention/gradients/gradient_sums.hpp"

#include "blksprs/runtime.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<std::array<SumsToRound, 3>> kSum("cuda/attention/gradients/gradient_sums.cuh",
                                                  "attention_gradient_sums",
                                                  [](int) { return every({wide_floats()}); });
const Listed kListed{&kSum};

HeadTurns turns_for(const Context& context, const AttentionProblem& problem) {
  if (problem.group() == 1 || !is_deterministic()) return {};
  // Four waves of large blocks, so that the end of the last matters little.
  const int64_t wanted_keys = int64_t{4} * 128 * context.multiprocessors();
  const int64_t at_once = ceil_div(wanted_keys, leading(problem.k.shape(), 1).numel());
  const int64_t turns = ceil_div(problem.group(), at_once);
  return {static_cast<uint32_t>(problem.group()),
          static_cast<uint32_t>(ceil_div(problem.group(), turns))};
}

SumsToRound to_round(const Context& context, const Tensor& sums, const Tensor& out) {
  const int width = 16 / element_size(sums.dtype());
  const auto copies = static_cast<int>(sums.size(1) / out.size(1));
  const Shape packs = concatenated(leading(out.shape(), 1), {out.size(3) / width});
  const Shape from{sums.strides()[0], sums.strides()[1] * copies, sums.strides()[2], width};
  const Shape to = concatenated(leading(out.strides(), 1), {width});
  return {context.use(sums),   sums.strides()[1], copies,
          {packs, {from, to}}, packs.numel(),     {context, out}};
}

}  // namespace

GradientSums::GradientSums(const Context& context, const AttentionProblem& problem,
                           const AttentionGradients& gradients, const Schedule& by_keys,
                           uint32_t query_splits)
    : context_(context),
      turns_(turns_for(context, problem)),
      dq_{gradients.dq},
      dk_{gradients.dk},
      dv_{gradients.dv} {
  const auto& [dq, dk, dv] = gradients;
  const DType dtype = compute_type(dq.dtype());
  if (query_splits > 1) {
    dq_.split_copies = query_splits;
    dq_.sums = context.allocate({dq.size(0), dq.size(1) * dq_.split_copies, dq.size(2), dq.size(3)},
                                dtype);
  }
  const auto group = static_cast<uint32_t>(problem.group());
  dk_.group = dv_.group = group;
  if (by_keys.heads_in_task() == group && by_keys.splits() == 1) return;
  const uint32_t split_copies = group == 1 || is_deterministic() ? by_keys.splits() : 1;
  const Shape shape{dk.size(0), dk.size(1) * turns_.at_once * split_copies, dk.size(2),
                    dk.size(3) + dv.size(3)};
  const Tensor both =
      group > 1 ? context.allocate_zeros(shape, dtype) : context.allocate(shape, dtype);
  dk_.sums = slice_view(both, 3, 0, dk.size(3));
  dv_.sums = slice_view(both, 3, dk.size(3), dv.size(3));
  dk_.head_copies = dv_.head_copies = turns_.at_once;
  dk_.split_copies = dv_.split_copies = split_copies;
}

void GradientSums::finish() const {
  std::array<SumsToRound, 3> all{};
  Grid grid = early({.blocks = 0, .layers = 0});
  for (const Gradient* x : {&dq_, &dk_, &dv_}) {
    if (!x->sums.defined()) continue;
    const SumsToRound& own = all[grid.layers++] = to_round(context_, x->sums, x->result);
    grid.blocks = std::max(grid.blocks, thread_per_item(own.count).blocks);
  }
  if (grid.layers > 0) launch(context_, kSum(compute_type(dq_.result.dtype())), grid, all);
}

Variant GradientSums::finishing_kernel(DType dtype) { return kSum(compute_type(dtype)); }

}  // namespace blksprs::cuda
