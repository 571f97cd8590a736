// Attention on dense tensors, and its gradients.
#include <cmath>

#include "autograd/anomaly.hpp"
#include "autograd/retracing.hpp"
#include "blksprs/ops/reduction.hpp"
#include "ops/attention/problem.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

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

AttentionOutputs run_forward(const AttentionProblem& problem, const Tensor& out) {
  if (!is_empty(problem)) return {out, backend(out.device()).attention.forward(problem, out)};
  fill(out, 0);
  const Shape rows = leading(out.shape(), 1);
  const Tensor totals = filled(rows, -INFINITY, compute_type(out.dtype()), out.device());
  if (const Tensor& sinks = problem.score.sinks; sinks.defined())
    copy_into(totals, reshaped(sinks, {rows[0], rows[1], 1}));
  return {out, totals};
}

AttentionOutputs run_forward(const AttentionProblem& problem) {
  if (const std::vector<Tensor>* known = Retracing::known_results()) {
    return {as_four_axes(known->at(0)),
            reshaped(contiguous_of(known->at(1)), leading(problem.q.shape(), 1))};
  }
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
        sinks_learn_(prepared.operands.sinks.requires_grad()),
        out_(results.out),
        log_sum_exp_(results.log_sum_exp) {
    for (const Tensor& x :
         {problem_.q, problem_.k, problem_.v, problem_.score.bias.values(), problem_.score.sinks,
          options.masked_out.value_or(BlksprsTensor()).values()}) {
      if (x.defined()) watched_.emplace_back(x);
    }
    for (const Tensor& table : problem_.score.formula.tables) watched_.emplace_back(table);
  }

  /// `dlog_sum_exp` may be undefined.
  Gradients operator()(const Tensor& dout, const Tensor& dlog_sum_exp = {}) const {
    for (const Saved<Tensor>& saved : watched_) saved.get();
    const AttentionGradients heads = room_for_gradients(problem_);
    const ScoreGradients score = zeros_for_score(problem_, sinks_learn_);
    if (!is_empty(problem_)) {
      const AttentionOutputs results{out_.get(), log_sum_exp_.get()};
      AttentionOutputs incoming{as_four_axes(dout), {}};
      if (dlog_sum_exp.defined())
        incoming.log_sum_exp = reshaped(contiguous_of(dlog_sum_exp), results.log_sum_exp.shape());
      backend(dout.device()).attention.backward(problem_, results, incoming, heads, score);
    } else if (sinks_learn_ && dlog_sum_exp.defined()) {
      copy_into(score.dsinks, reshaped(dlog_sum_exp, score.dsinks.shape()));
    }
    Gradients all{reshaped(heads.dq, shapes_[0]), reshaped(heads.dk, shapes_[1]),
                  reshaped(heads.dv, shapes_[2]), score.dbias,
                  sinks_learn_ ? sum(score.dsinks, 1) : Tensor()};
    all.insert(all.end(), score.dtables.begin(), score.dtables.end());
    return all;
  }

 private:
  AttentionProblem problem_;
  std::array<Shape, 3> shapes_;
  bool sinks_learn_;
  Saved<Tensor> out_;
  Saved<Tensor> log_sum_exp_;
  std::vector<Saved<Tensor>> watched_;
};

}  // namespace

AttentionResults recorded_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Pattern& pattern, const AttentionOptions& options,
                                    bool records_log_sum_exp) {
  const OpScope scope("attention", q, k, v);
  const auto* const op = records_log_sum_exp ? "attention_with_log_sum_exp" : "attention";
  if (records_log_sum_exp && !options.softmax)
    fail(op, "expected a softmax, without which there is no log-sum-exp");
  return recorded_attention(prepare_attention(op, q, k, v, pattern, options), options,
                            records_log_sum_exp);
}

AttentionResults recorded_attention(const PreparedAttention& prepared,
                                    const AttentionOptions& options, bool records_log_sum_exp) {
  const AttentionOutputs results = run_forward(prepared.problem);
  const Shape shape = prepared.operands.result_shape();
  Tensor out = reshaped(results.out, shape);
  const Tensor log_sum_exp = reshaped(results.log_sum_exp, leading(shape, 1));
  if (!records_log_sum_exp) {
    return {attach_gradient(std::move(out), prepared.operands.list(),
                            GradientClosure<Tensor, Tensor>(Backward(prepared, options, results))),
            log_sum_exp};
  }
  const std::vector<Tensor> recorded =
      attach_gradient(std::vector{out, log_sum_exp}, prepared.operands.list(),
                      [backward = Backward(prepared, options, results)](const Gradients& grads) {
                        return backward(grads[0], grads[1]);
                      });
  return {recorded[0], recorded[1]};
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                 const AttentionOptions& options) {
  if (options.division != nullptr) return options.division->attend(q, k, v, pattern, options, {});
  return recorded_attention(q, k, v, pattern, options, false).out;
}

AttentionResults attention_with_log_sum_exp(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Pattern& pattern,
                                            const AttentionOptions& options) {
  return recorded_attention(q, k, v, pattern, options, true);
}

void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Pattern& pattern, const AttentionOptions& options) {
  constexpr auto kOp = "attention_into";
  const OpScope scope(kOp, out, q, k, v);
  check_writable(kOp, out);
  const auto [operands, problem] = prepare_attention(kOp, q, k, v, pattern, options);
  const Shape shape = operands.result_shape();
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

void precompile_attention(std::string_view architecture, const Tensor& q, const Tensor& k,
                          const Tensor& v, const AttentionOptions& options,
                          const std::function<bool(std::string_view)>& wanted) {
  constexpr auto kOp = "precompile_attention";
  check_min_rank(kOp, "q", q, 2);
  check_min_rank(kOp, "k", k, 2);
  check_probability(kOp, "dropout", options.dropout);
  AttentionOptions undrawn = options;  // so that the random numbers stay where they are
  undrawn.dropout = 0;
  AttentionProblem problem =
      prepare_attention(kOp, q, k, v, Pattern::full(q.size(-2), k.size(-2)), undrawn).problem;
  problem.dropout.threshold = options.dropout > 0 ? 1 : 0;
  precompile_problem(architecture, problem, wanted);
}

}  // namespace blksprs
