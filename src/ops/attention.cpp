#include "blksprs/ops/attention.hpp"

#include <cmath>

#include "blksprs/ops/arithmetic.hpp"
#include "core/kernels/attention.hpp"
#include "core/pattern_node.hpp"
#include "ops/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr auto kOp = "attention";

void check_arguments(const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options) {
  for (const auto& [name, x] : {std::pair("q", q), std::pair("k", k), std::pair("v", v)}) {
    check_min_rank(kOp, name, x, 2);
    check_device(kOp, name, x, q.device());
    check_dtype(kOp, name, x, q.dtype());
    if (x.size(-1) < 1 || x.size(-1) > kLargestHeadSize) {
      fail(kOp, "expected {} to have a head size from 1 to {}, got shape {}", name,
           kLargestHeadSize, x.shape());
    }
  }
  const Shape batch = leading(q.shape(), 2);
  check_shape(kOp, "k", k, concatenated(batch, {k.size(-2), q.size(-1)}));
  check_shape(kOp, "v", v, concatenated(batch, {k.size(-2), v.size(-1)}));
  if (!std::isfinite(options.scale.value_or(1))) {
    fail(kOp, "expected a finite scale, got {}", options.scale.value_or(1));
  }
  check_probability(kOp, "dropout", options.dropout);
}

/// [batch, heads, length, size].
Shape four_axes(const Shape& shape) {
  const Shape padded = shape.size() == 2 ? concatenated({1}, shape) : shape;
  return concatenated({leading(padded, 3).numel()}, Shape(padded.end() - 3, padded.end()));
}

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

/// The operands in the caller's shapes, after Autocast, and the kernels' view of them.
struct Prepared {
  std::vector<Tensor> inputs;
  Shape result;
  AttentionProblem problem;
};

Prepared prepare(Tensor q, Tensor k, Tensor v, const Pattern& pattern,
                 const AttentionOptions& options) {
  q = autocast_operand(kOp, "q", q);
  k = autocast_operand(kOp, "k", k);
  v = autocast_operand(kOp, "v", v);
  check_arguments(q, k, v, options);
  const BatchMap pattern_batch =
      check_pattern_fits(kOp, pattern, concatenated(leading(q.shape(), 1), {k.size(-2)}));
  double scale = options.scale.value_or(1 / std::sqrt(q.size(-1)));
  if (scale <= 0) {  // kernels take the row maximum before scaling, so the sign moves into q
    q = q * (scale < 0 ? -1 : 0);
    scale = scale < 0 ? -scale : 1;
  }
  return {{q, k, v},
          concatenated(leading(q.shape(), 1), {v.size(-1)}),
          {as_four_axes(q), as_four_axes(k), as_four_axes(v), pattern, pattern_batch, scale,
           next_dropout_rule(options.dropout)}};
}

/// Returns the log-sum-exp.
Tensor run_forward(const AttentionProblem& problem, const Tensor& out) {
  if (!is_empty(problem)) return backend(out.device()).attention.forward(problem, out);
  fill(out, 0);
  return {};
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                 const AttentionOptions& options) {
  const Prepared prepared = prepare(q, k, v, pattern, options);
  const AttentionProblem& problem = prepared.problem;
  const Tensor out = allocate_in_order_of(problem.q, problem.v.size(-1));
  const Tensor log_sum_exp = run_forward(problem, out);

  return attach_gradient(
      reshaped(out, prepared.result), prepared.inputs,
      [problem, log_sum_exp, shapes = std::array{q.shape(), k.shape(), v.shape()},
       watched = std::array{Saved(problem.q), Saved(problem.k), Saved(problem.v)},
       out = Saved(out)](const Tensor& dout) {
        Gradients grads;
        for (const auto& saved : watched) {
          const Tensor x = saved.get();
          grads.push_back(is_empty(problem) ? zeros_like(x) : allocate_in_order_of(x, x.size(-1)));
        }
        if (!is_empty(problem)) {
          backend(dout.device())
              .attention.backward(problem, out.get(), log_sum_exp, as_four_axes(dout),
                                  {grads[0], grads[1], grads[2]});
        }
        for (size_t n = 0; n < grads.size(); ++n) grads[n] = reshaped(grads[n], shapes[n]);
        return grads;
      });
}

void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Pattern& pattern, const AttentionOptions& options) {
  constexpr auto kInto = "attention_into";
  check_writable(kInto, out);
  for (const Tensor& x : {q, k, v}) check_unrecorded(kInto, "an input", x);
  const auto [inputs, shape, problem] = prepare(q, k, v, pattern, options);
  check_shape(kInto, "out", out, shape);
  check_dtype(kInto, "out", out, problem.q.dtype());
  check_device(kInto, "out", out, problem.q.device());

  const bool direct = reshaped_strides(shape, out.strides(), four_axes(shape)) &&
                      !may_overlap(out, q) && !may_overlap(out, k) && !may_overlap(out, v);
  const Tensor target = direct ? out : allocate_like(out);
  run_forward(problem, as_four_axes(target));
  if (!direct) copy_into(out, target);
  mark_changed(out);
}

}  // namespace blksprs
