// Attention on dense tensors, and its gradients.
#include <cmath>

#include "autograd/anomaly.hpp"
#include "blksprs/ops/reduction.hpp"
#include "ops/attention/problem.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor as_four_axes(const Tensor& x) { return reshaped(x, four_axes(x.shape())); }

/// A tensor like x, `size` wide, whose heads and positions lie in memory in the order of x's.
Tensor allocate_in_order_of(const Tensor& x, int64_t size) {
  const bool heads_inside = x.strides()[1] < x.strides()[2] && x.strides()[1] > 0;
  if (!heads_inside)
    return allocate({x.size(0), x.size(1), x.size(2), size}, x.dtype(), x.device());
  return transposed_view(allocate({x.size(0), x.size(2), x.size(1), size}, x.dtype(), x.device()),
                         1, 2);
}

bool is_empty(const AttentionProblem& problem) {
  return problem.q.numel() == 0 || problem.k.numel() == 0;
}

/// Where q, k and v are the heads of one tensor, so are their gradients, which spares joining them.
AttentionGradients room_for_gradients(const AttentionProblem& problem) {
  const auto& [q, k, v] = std::tie(problem.q, problem.k, problem.v);
  if (is_empty(problem)) return {zeros_like(q), zeros_like(k), zeros_like(v)};
  const auto room = [](const Tensor& x) { return allocate_in_order_of(x, x.size(-1)); };
  const Tensor all = joined_view(std::array{q, k, v}, 1);
  if (!all.defined()) return {room(q), room(k), room(v)};
  const std::vector<Tensor> parts = split_view(room(all), 1, {q.size(1), k.size(1), v.size(1)});
  return {parts[0], parts[1], parts[2]};
}

Shape result_shape(const AttentionOperands& x) {
  return concatenated(leading(x.q.shape(), 1), {x.v.size(-1)});
}

AttentionOutputs run_forward(const AttentionProblem& problem, const Tensor& out) {
  if (!is_empty(problem)) return {out, backend(out.device()).attention.forward(problem, out)};
  fill(out, 0);
  return {out, filled(leading(out.shape(), 1), -INFINITY, compute_type(out.dtype()), out.device())};
}

AttentionOutputs run_forward(const AttentionProblem& problem) {
  return run_forward(problem, allocate_in_order_of(problem.q, problem.v.size(-1)));
}

/// From the gradients of the results to those of the operands' list.
class Backward {
 public:
  Backward(const PreparedAttention& prepared, const AttentionOptions& options,
           const AttentionOutputs& results)
      : problem_(prepared.problem),
        shapes_{prepared.operands.q.shape(), prepared.operands.k.shape(),
                prepared.operands.v.shape()},
        bias_learns_(prepared.operands.bias.values().requires_grad()),
        table_learns_(prepared.operands.products.requires_grad()),
        slopes_learn_(prepared.operands.slopes.requires_grad()),
        out_(results.out),
        log_sum_exp_(results.log_sum_exp) {
    for (const Tensor& x :
         {problem_.q, problem_.k, problem_.v, problem_.terms.bias.values(), problem_.terms.slopes,
          options.masked_out.value_or(BlksprsTensor()).values()}) {
      if (x.defined()) watched_.emplace_back(x);
    }
  }

  /// `dlog_sum_exp` may be undefined.
  Gradients operator()(const Tensor& dout, const Tensor& dlog_sum_exp = {}) const {
    for (const Saved<Tensor>& saved : watched_) saved.get();
    const AttentionGradients heads = room_for_gradients(problem_);
    const TermGradients terms = zeros_for_terms();
    if (!is_empty(problem_)) {
      const AttentionOutputs results{out_.get(), log_sum_exp_.get()};
      AttentionOutputs incoming{as_four_axes(dout), {}};
      if (dlog_sum_exp.defined())
        incoming.log_sum_exp = reshaped(contiguous_of(dlog_sum_exp), results.log_sum_exp.shape());
      backend(dout.device()).attention.backward(problem_, results, incoming, heads, terms);
    }
    return {reshaped(heads.dq, shapes_[0]),
            reshaped(heads.dk, shapes_[1]),
            reshaped(heads.dv, shapes_[2]),
            terms.dbias,
            terms.dproducts,
            slopes_learn_ ? sum(terms.dslopes, 1) : Tensor()};
  }

 private:
  TermGradients zeros_for_terms() const {
    const ScoreTerms& terms = problem_.terms;
    const DType exact = compute_type(problem_.q.dtype());
    const Device device = problem_.q.device();
    TermGradients zeros;
    if (bias_learns_) {
      zeros.dbias = filled(terms.bias.values().shape(), 0,
                           problem_.bias_is_shared() ? exact : terms.bias.dtype(), device);
    }
    if (table_learns_) zeros.dproducts = zeros_like(terms.products);
    if (slopes_learn_)
      zeros.dslopes = filled({problem_.all_heads(), problem_.q.size(2)}, 0, exact, device);
    return zeros;
  }

  AttentionProblem problem_;
  std::array<Shape, 3> shapes_;
  bool bias_learns_;
  bool table_learns_;
  bool slopes_learn_;
  Saved<Tensor> out_;
  Saved<Tensor> log_sum_exp_;
  std::vector<Saved<Tensor>> watched_;
};

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                 const AttentionOptions& options) {
  const OpScope scope("attention", q, k, v);
  const PreparedAttention prepared = prepare_attention("attention", q, k, v, pattern, options);
  const AttentionOutputs results = run_forward(prepared.problem);
  return attach_gradient(reshaped(results.out, result_shape(prepared.operands)),
                         prepared.operands.list(),
                         GradientClosure<Tensor, Tensor>(Backward(prepared, options, results)));
}

AttentionResults attention_with_log_sum_exp(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Pattern& pattern,
                                            const AttentionOptions& options) {
  const OpScope scope("attention", q, k, v);
  const PreparedAttention prepared =
      prepare_attention("attention_with_log_sum_exp", q, k, v, pattern, options);
  const AttentionOutputs results = run_forward(prepared.problem);
  const Shape shape = result_shape(prepared.operands);
  const std::vector<Tensor> recorded = attach_gradient(
      std::vector{reshaped(results.out, shape), reshaped(results.log_sum_exp, leading(shape, 1))},
      prepared.operands.list(),
      [backward = Backward(prepared, options, results)](const Gradients& grads) {
        return backward(grads[0], grads[1]);
      });
  return {recorded[0], recorded[1]};
}

void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Pattern& pattern, const AttentionOptions& options) {
  constexpr auto kOp = "attention_into";
  const OpScope scope(kOp, out, q, k, v);
  check_writable(kOp, out);
  const auto [operands, problem] = prepare_attention(kOp, q, k, v, pattern, options);
  const Shape shape = result_shape(operands);
  check_shape(kOp, "out", out, shape);
  check_dtype(kOp, "out", out, problem.q.dtype());
  check_device(kOp, "out", out, problem.q.device());

  bool direct = reshaped_strides(shape, out.strides(), four_axes(shape)).has_value();
  for (const Tensor& x : operands.list()) {
    if (!x.defined()) continue;
    check_unrecorded(kOp, "an input", x);
    direct = direct && !may_overlap(out, x);
  }
  const Tensor target = direct ? out : allocate_like(out);
  run_forward(problem, as_four_axes(target));
  if (!direct) copy_into(out, target);
  mark_changed(out);
  check_result_for_nan(out, operands.list());
}

}  // namespace blksprs
