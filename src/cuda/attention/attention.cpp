// Picks the path for a type, and stands a padded copy in for each tensor that it cannot address.
#include <array>

#include "core/tensor/type_rules.hpp"
#include "cuda/attention/bias.hpp"
#include "cuda/attention/group_sums.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/plan/functions.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {
namespace {

AttentionProblem with_aligned_rows(AttentionProblem problem) {
  for (Tensor* x : {&problem.q, &problem.k, &problem.v}) *x = readable(*x);
  problem.score.bias = addressable_bias(problem.score.bias);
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
    const bool uses_tensor_cores = is_half(out.dtype());
    const ScoredProblem scored(context, with_aligned_rows(problem),
                               uses_tensor_cores && !tensor_cores::decodes(problem));
    (uses_tensor_cores ? tensor_cores::forward : pairwise::forward)(context, scored, results);
    write_back(out, results.out);
    return results.log_sum_exp;
  }

  void backward(const AttentionProblem& problem, const AttentionOutputs& results,
                const AttentionOutputs& incoming, const AttentionGradients& gradients,
                const ScoreGradients& score_gradients) const override {
    const Context context(problem.q.device());
    const int64_t heads = problem.q.size(1);
    const std::array<HeadGradient, 3> written{{{context, gradients.dq, heads},
                                               {context, gradients.dk, heads},
                                               {context, gradients.dv, heads}}};
    const BiasGradient dbias(score_gradients.dbias);
    ScoreGradients staged = score_gradients;
    staged.dbias = dbias.for_kernels();
    const bool uses_tensor_cores = is_half(problem.q.dtype());
    const ScoredProblem scored(context, with_aligned_rows(problem), uses_tensor_cores, staged);
    const auto path = uses_tensor_cores ? tensor_cores::backward : pairwise::backward;
    path(context, scored, {readable(results.out), results.log_sum_exp},
         {readable(incoming.out), incoming.log_sum_exp},
         {written[0].per_head(), written[1].per_head(), written[2].per_head()});
    scored.finish_gradients();
    for (const HeadGradient& gradient : written) gradient.finish();
    dbias.finish();
  }

  Tensor summarise(const Tensor& table) const override { return summary_of(table); }
  void check_every_pair(const MaskFunction& mask) const override { check_lookups(mask); }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cuda
