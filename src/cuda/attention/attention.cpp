// Brings a problem into the form that kernels take: dense, and with rows that they can address.
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/bias.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/plan/functions.hpp"
#include "cuda/attention/plan/packing.hpp"
#include "cuda/attention/strands.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {
namespace {

AttentionProblem with_aligned_rows(AttentionProblem problem) {
  for (Tensor* x : {&problem.q, &problem.k, &problem.v}) *x = readable(*x);
  problem.score.bias = addressable_bias(problem.score.bias);
  return problem;
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    if (const std::vector<Bundle> bundles = bundles_of(problem); !bundles.empty())
      return forward_by_strands(*this, bundles, problem, out);
    const Context context(out.device());
    const AttentionOutputs results{
        writable(out), context.allocate(leading(out.shape(), 1), compute_type(out.dtype()))};
    const bool has_terms = is_half(out.dtype()) && !decodes(problem);
    run_forward(context, {context, with_aligned_rows(problem), has_terms}, results);
    write_back(out, results.out);
    return results.log_sum_exp;
  }

  void backward(const AttentionProblem& problem, const AttentionOutputs& results,
                const AttentionOutputs& incoming, const AttentionGradients& gradients,
                const ScoreGradients& score_gradients) const override {
    if (const std::vector<Bundle> bundles = bundles_of(problem); !bundles.empty()) {
      return backward_by_strands(*this, bundles, problem, results, incoming, gradients,
                                 score_gradients);
    }
    const Context context(problem.q.device());
    const auto& [dq, dk, dv] = gradients;
    const AttentionGradients written{writable(dq), writable(dk), writable(dv)};
    const BiasGradient dbias(score_gradients.dbias);
    ScoreGradients staged = score_gradients;
    staged.dbias = dbias.for_kernels();
    const ScoredProblem scored(context, with_aligned_rows(problem), is_half(dq.dtype()), staged);
    run_backward(context, scored, {readable(results.out), results.log_sum_exp},
                 {readable(incoming.out), incoming.log_sum_exp}, written);
    scored.finish_gradients();
    write_back(dq, written.dq);
    write_back(dk, written.dk);
    write_back(dv, written.dv);
    dbias.finish();
  }

  PackedMask pack(const Tensor& flags) const override { return packed(flags); }
  Tensor summarise(const Tensor& table) const override { return summary_of(table); }
  void check_every_pair(const MaskFunction& mask) const override { check_lookups(mask); }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const Attention kernels;
  return kernels;
}

}  // namespace blksprs::cuda
