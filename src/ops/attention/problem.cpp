#include "ops/attention/problem.hpp"

#include <cmath>

#include "blksprs/ops/arithmetic.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/runtime/generator.hpp"
#include "ops/attention/score.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

void check_numbers(std::string_view op, const AttentionOptions& options) {
  if (!std::isfinite(options.scale.value_or(1)))
    fail(op, "expected a finite scale, got {}", options.scale.value_or(1));
  check_probability(op, "dropout", options.dropout);
  const double cap = options.soft_cap.value_or(1);
  if (!std::isnormal(static_cast<float>(2 * cap)) || cap < 0)
    fail(op, "expected a positive, finite soft_cap, got {}", cap);
  if (options.sinks && !options.softmax) fail(op, "expected no sinks, since softmax is false");
}

}  // namespace

void check_heads(std::string_view op, const Tensor& q, const Tensor& k, const Tensor& v) {
  for (const auto& [name, x] : {std::pair("q", q), std::pair("k", k), std::pair("v", v)}) {
    check_min_rank(op, name, x, 2);
    if (x.size(-1) < 1 || x.size(-1) > kLargestHeadSize) {
      fail(op, "expected {} to have a head size from 1 to {}, got shape {}", name, kLargestHeadSize,
           x.shape());
    }
  }
  Shape batch = leading(q.shape(), 2);
  if (!batch.empty() && k.dim() == q.dim() && k.size(-3) != batch.back()) {
    if (k.size(-3) == 0 || batch.back() % k.size(-3) != 0) {
      fail(op, "expected k to have a number of heads that divides q's {}, got shape {}",
           batch.back(), k.shape());
    }
    batch.back() = k.size(-3);
  }
  check_shape(op, "k", k, concatenated(batch, {k.size(-2), q.size(-1)}));
  check_shape(op, "v", v, concatenated(batch, {k.size(-2), v.size(-1)}));
}

void check_fits_scores(std::string_view op, std::string_view name, const AnyTensor& x,
                       const Shape& scores, Device device) {
  check_min_rank(op, name, x, 2);
  check_device(op, name, x, device);
  const Shape shape = x.shape();
  if ((shape.size() != 2 && shape.size() != scores.size()) || !broadcasts_to(shape, scores) ||
      (x.is_sparse() && !std::equal(shape.end() - 2, shape.end(), scores.end() - 2))) {
    fail(op, "expected {} for scores {}, with no batch axes or each equal or 1, got {}", name,
         scores, shape);
  }
}

Tensor finite_part(const Tensor& x) {
  const DType dtype = compute_type(x.dtype());
  return attach_gradient(elementwise("attention", ElementOp::finite, dtype, dtype, {x}), {x},
                         [](const Tensor& dy) { return Gradients{dy}; });
}

Shape four_axes(const Shape& shape) {
  const Shape padded = shape.size() == 2 ? concatenated({1}, shape) : shape;
  return concatenated({leading(padded, 3).numel()}, Shape(padded.end() - 3, padded.end()));
}

Tensor as_four_axes(const Tensor& x) { return reshaped(x, four_axes(x.shape())); }

Tensor allocate_in_order_of(const Tensor& x, int64_t size) {
  const bool heads_inside = x.strides()[1] < x.strides()[2] && x.strides()[1] > 0;
  if (!heads_inside)
    return allocate({x.size(0), x.size(1), x.size(2), size}, x.dtype(), x.device());
  return transposed_view(allocate({x.size(0), x.size(2), x.size(1), size}, x.dtype(), x.device()),
                         1, 2);
}

Shape AttentionOperands::result_shape() const {
  return concatenated(leading(q.shape(), 1), {v.size(-1)});
}

ScoreGradients zeros_for_score(const AttentionProblem& problem, bool sinks_learn) {
  const ScoreFunction& score = problem.score;
  const DType exact = compute_type(problem.q.dtype());
  const auto zeros_if = [&](bool learns, const Shape& shape, DType dtype) {
    return learns ? filled(shape, 0, dtype, problem.q.device()) : Tensor();
  };
  ScoreGradients zeros;
  if (score.bias_learns) {
    zeros.dbias = zeros_if(true, score.bias.values().shape(),
                           score.bias_is_shared() ? exact : score.bias.dtype());
  }
  for (size_t n = 0; n < score.tables_learn.size(); ++n)
    zeros.dtables.push_back(
        zeros_if(score.tables_learn[n], score.formula.tables[n].shape(), exact));
  zeros.dsinks = zeros_if(sinks_learn, {problem.all_heads(), problem.q.size(2)}, exact);
  return zeros;
}

PreparedAttention prepare_attention(std::string_view op, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Pattern& pattern,
                                    const AttentionOptions& options, const Tensor& lengths,
                                    const ScorePart* part) {
  if (options.division != nullptr && part == nullptr)
    fail(op, "expected no division, which only attention and moba_attention take");
  const Tensor cast = autocast_operand(op, "q", q);
  AttentionOperands x{cast, operand_like(op, "k", k, cast), operand_like(op, "v", v, cast)};
  check_heads(op, x.q, x.k, x.v);
  check_numbers(op, options);
  const Shape scores = concatenated(leading(q.shape(), 1), {k.size(-2)});
  const int64_t kv_heads = k.dim() > 2 ? k.size(-3) : 1;
  BatchMap pattern_batch = check_pattern_fits(op, pattern, scores, kv_heads);
  Pattern visible = pattern;
  if (options.masked_out) {
    check_dtype(op, "masked_out", *options.masked_out, DType::boolean);
    check_fits_scores(op, "masked_out", *options.masked_out, scores, q.device());
    visible = for_each_head(pattern, scores) & ~pattern_of(*options.masked_out);
    pattern_batch = check_pattern_fits(op, visible, scores);
  }
  ScoreFunction score = traced_score(op, options, scores, lengths, part, x);

  double scale = options.scale.value_or(1 / std::sqrt(q.size(-1)));
  if (scale <= 0) {  // kernels take the row maximum before scaling, so the sign moves into q
    x.q = x.q * (scale < 0 ? -1 : 0);
    scale = scale < 0 ? -scale : 1;
  }
  const bool learns = grad_enabled() && (x.q.requires_grad() || x.k.requires_grad() ||
                                         x.v.requires_grad() || score.learns());
  return {x,
          {as_four_axes(x.q), as_four_axes(x.k), as_four_axes(x.v), visible, pattern_batch, scale,
           next_dropout_rule(options.dropout, x.q.device()), std::move(score), learns}};
}

}  // namespace blksprs
