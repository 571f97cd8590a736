// Picks the path for a type, and stands a padded copy in for each tensor that it cannot address.
#include <algorithm>

#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/group_sums.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {
namespace {

/// A bias, or its gradient, is addressed in whole quarters of 8×8, with aligned rows.
bool has_whole_quarters(const Tensor& x) {
  const auto is_aligned = [](int64_t stride) { return stride % 8 == 0; };
  return x.size(-2) % 8 == 0 && x.size(-1) % 8 == 0 && x.strides().back() == 1 &&
         std::ranges::all_of(leading(x.strides(), 1), is_aligned) &&
         reinterpret_cast<uintptr_t>(x.data<void>()) % 16 == 0;
}

/// x itself, or a view of a copy that is padded so.
Tensor in_whole_quarters(const Tensor& x) {
  if (!x.defined() || has_whole_quarters(x)) return x;
  const Shape padded =
      concatenated(leading(x.shape(), 2), {round_up(x.size(-2), 8), round_up(x.size(-1), 8)});
  Tensor view =
      strided_view(filled(padded, 0, x.dtype(), x.device()), x.shape(), contiguous_strides(padded));
  copy_into(view, x);
  return view;
}

AttentionProblem with_aligned_rows(AttentionProblem problem) {
  for (Tensor* x : {&problem.q, &problem.k, &problem.v}) *x = readable(*x);
  AnyTensor& bias = problem.terms.bias;
  if (bias.is_sparse()) {
    bias = detail::Access::pair(bias.sparse().layout(),
                                in_whole_quarters(contiguous_of(bias.values())));
  } else {
    bias = in_whole_quarters(bias.dense());
  }
  return problem;
}

/// The kernels write dk and dv for each of q's heads.
class HeadGradient {
 public:
  HeadGradient(const Context& context, const Tensor& gradient, int64_t heads)
      : context_(context), gradient_(gradient), aligned_(writable(gradient)), per_head_(aligned_) {
    if (heads == gradient.size(1)) return;
    per_head_ = context.allocate({aligned_.size(0), heads, aligned_.size(2), aligned_.size(3)},
                                 gradient.dtype());
  }

  const Tensor& per_head() const { return per_head_; }
  void finish() const {
    if (per_head_.size(1) != aligned_.size(1)) sum_groups(context_, per_head_, aligned_);
    write_back(gradient_, aligned_);
  }

 private:
  const Context& context_;
  Tensor gradient_;
  Tensor aligned_;
  Tensor per_head_;
};

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    const Context context(out.device());
    const AttentionOutputs results{
        writable(out), context.allocate(leading(out.shape(), 1), compute_type(out.dtype()))};
    const auto path = is_half(out.dtype()) ? tensor_cores::forward : pairwise::forward;
    path(context, with_aligned_rows(problem), results);
    write_back(out, results.out);
    return results.log_sum_exp;
  }

  void backward(const AttentionProblem& problem, const AttentionOutputs& results,
                const AttentionOutputs& incoming, const AttentionGradients& gradients,
                const TermGradients& term_gradients) const override {
    const Context context(problem.q.device());
    const int64_t heads = problem.q.size(1);
    const std::array<HeadGradient, 3> written{{{context, gradients.dq, heads},
                                               {context, gradients.dk, heads},
                                               {context, gradients.dv, heads}}};
    TermGradients terms = term_gradients;
    terms.dbias = in_whole_quarters(terms.dbias);
    const auto path = is_half(problem.q.dtype()) ? tensor_cores::backward : pairwise::backward;
    path(context, with_aligned_rows(problem), {readable(results.out), results.log_sum_exp},
         {readable(incoming.out), incoming.log_sum_exp},
         {written[0].per_head(), written[1].per_head(), written[2].per_head()}, terms);
    for (const HeadGradient& gradient : written) gradient.finish();
    if (terms.dbias.defined() && !has_whole_quarters(term_gradients.dbias))
      copy_into(term_gradients.dbias, terms.dbias);
  }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cuda
