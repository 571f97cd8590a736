// Brings a problem into the form that kernels take: dense, and with rows that they can address.
#include "core/pattern/pattern_node.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/arguments.hpp"
#include "cuda/attention/bias.hpp"
#include "cuda/attention/pages/pages.hpp"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/plan/functions.hpp"
#include "cuda/attention/plan/packing.hpp"
#include "cuda/attention/selected/passes.hpp"
#include "cuda/attention/strands.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {
namespace {

/// The problem on the pairs of its pattern that no selection has, if those take a pass of their
/// own.
std::optional<AttentionProblem> rest_of(const Context& context, const AttentionProblem& whole,
                                        const PatternParts& parts, Direction direction) {
  if (!parts.rest.defined() || !selected::has_kernels(context, whole, direction)) return {};
  const Shape scores = concatenated(whole.score.batch, {whole.q.size(2), whole.k.size(2)});
  AttentionProblem problem = whole;
  problem.pattern = parts.rest;
  problem.pattern_batch = check_pattern_fits("attention", parts.rest, scores, problem.k.size(1));
  problem.is_part = true;
  return problem;
}

class Attention : public AttentionKernels {
  Tensor forward(const AttentionProblem& problem, const Tensor& out) const override {
    const bool is_paged = problem.paging.defined();  // then the decoding kernel takes any pattern
    if (const auto bundles = is_paged ? std::vector<Bundle>() : bundles_of(problem);
        !bundles.empty())
      return forward_by_strands(*this, bundles, problem, out);
    const Context context(out.device());
    AttentionProblem aligned = with_aligned_rows(problem);
    AttentionOutputs results{writable(out),
                             context.allocate(leading(out.shape(), 1), compute_type(out.dtype()))};
    if (const PatternParts parts = parts_of(problem.pattern); is_paged || parts.selected.empty()) {
      const bool has_terms = is_half(out.dtype()) && !decodes(problem);
      run_forward(context, {context, std::move(aligned), has_terms}, results);
    } else {
      if (const auto rest = rest_of(context, aligned, parts, Direction::forward))
        results.log_sum_exp = forward(*rest, results.out);
      selected::forward(context, {context, std::move(aligned), false}, parts, results);
    }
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
    const AttentionOutputs given{readable(results.out), results.log_sum_exp};
    const AttentionOutputs dgiven{readable(incoming.out), incoming.log_sum_exp};
    const PatternParts parts = parts_of(problem.pattern);
    const ScoredProblem scored(context, with_aligned_rows(problem),
                               is_half(dq.dtype()) && parts.selected.empty(), staged);
    if (parts.selected.empty()) {
      run_backward(context, scored, given, dgiven, written);
    } else {
      if (const auto rest = rest_of(context, scored, parts, Direction::backward))
        backward(*rest, given, dgiven, written, staged);
      selected::backward(context, scored, parts, given, dgiven, written);
    }
    scored.finish_gradients();
    write_back(dq, written.dq);
    write_back(dk, written.dk);
    write_back(dv, written.dv);
    dbias.finish();
  }

  bool reads_pages(const AttentionProblem& problem) const override {
    return decodes(problem) && has_aligned_rows(problem.k) && has_aligned_rows(problem.v);
  }
  void write_pages(const Paging& paging, const std::array<Tensor, 2>& pools,
                   const std::array<Tensor, 2>& tokens) const override {
    write_tokens(paging, pools, tokens);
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
