#include "ops/attention/problem.hpp"

#include <cmath>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/runtime/generator.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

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

void check_numbers(std::string_view op, const AttentionOptions& options) {
  if (!std::isfinite(options.scale.value_or(1)))
    fail(op, "expected a finite scale, got {}", options.scale.value_or(1));
  check_probability(op, "dropout", options.dropout);
  const double cap = options.soft_cap.value_or(1);
  if (!std::isnormal(static_cast<float>(2 * cap)) || cap < 0)
    fail(op, "expected a positive, finite soft_cap, got {}", cap);
}

/// For a tensor with an entry for each pair. A dense one may have one row, or one column.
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

AnyTensor prepared_bias(std::string_view op, const AnyTensor& bias, const Tensor& q,
                        const Shape& scores) {
  check_floating(op, "bias", bias);
  check_fits_scores(op, "bias", bias, scores, q.device());
  const DType dtype = bias.dtype() == q.dtype() ? q.dtype() : compute_type(q.dtype());
  if (!bias.is_sparse()) return bias.dense().to(dtype);
  constexpr int kSmallestBlock = 16;
  const BlksprsTensor sparse = bias.sparse().to(dtype);
  return sparse.layout().block_size() < kSmallestBlock ? adapt_layout(sparse, kSmallestBlock)
                                                       : sparse;
}

Tensor prepared_slopes(std::string_view op, const Tensor& slopes, const Tensor& q) {
  const Shape batch = leading(q.shape(), 2);
  check_floating(op, "alibi_slopes", slopes);
  check_device(op, "alibi_slopes", slopes, q.device());
  if (!broadcasts_to(slopes.shape(), batch.empty() ? Shape{1} : batch)) {
    fail(op, "expected alibi_slopes that broadcast to the heads {}, got {}", batch, slopes.shape());
  }
  return slopes.to(compute_type(q.dtype()))
      .expand(batch.empty() ? Shape{1} : batch)
      .contiguous()
      .reshape({batch.numel()});
}

/// Writes one side of a relation into `target`, [batch..., heads, length].
void write_coordinates(std::string_view op, const std::string& name, const Tensor& coordinates,
                       const std::optional<Tensor>& valid, const Tensor& target) {
  const Tensor rows = target.unsqueeze(-1);
  check_integer(op, name, coordinates);
  const Tensor values = per_position(op, name, coordinates, rows);
  if (!valid) return copy_into(target, values);
  check_dtype(op, name + "_valid", *valid, DType::boolean);
  apply(ElementOp::select, DType::i64, target,
        {per_position(op, name + "_valid", *valid, rows), values, RelationRows::kInvalid});
}

void add_relations(std::string_view op, const std::vector<Relation>& relations, const Shape& scores,
                   Device device, ScoreTerms& terms) {
  constexpr int64_t kFarthest = int64_t{1} << 40;
  const int64_t count = std::ssize(relations);
  if (count < 1 || count > kMostRelations)
    fail(op, "expected 1 to {} relations, got {}", kMostRelations, count);
  const auto room = [&](int64_t length) {
    return allocate({terms.batch.numel(), count, length}, DType::i64, device);
  };
  const auto part = [&](const Tensor& all, int64_t n) {
    return reshaped(slice_view(all, 1, n, 1), concatenated(terms.batch, {all.size(2)}));
  };
  terms.query_coordinates = room(scores[scores.size() - 2]);
  terms.key_coordinates = room(scores.back());
  for (int64_t n = 0, first = 0; n < count; ++n) {
    const auto& [query, key, lo, hi, query_valid, key_valid] = relations[n];
    if (lo > hi || lo < -kFarthest || hi > kFarthest)
      fail(op, "expected relation {} to have lo <= hi, within ±2^40, got {} and {}", n, lo, hi);
    write_coordinates(op, formatted("relation {}'s query", n), query, query_valid,
                      part(terms.query_coordinates, n));
    write_coordinates(op, formatted("relation {}'s key", n), key, key_valid,
                      part(terms.key_coordinates, n));
    terms.relations.push_back({lo, hi, first});
    first += hi - lo + 1;
  }
}

/// In the compute type: they are not scaled, so rounding them would show in the weights.
Tensor table_products(std::string_view op, const Tensor& given, const Tensor& q,
                      const RelationRows& last) {
  const Tensor table = operand_like(op, "the relative table", given, q);
  const Shape batch = leading(q.shape(), 2);
  const int64_t rows = last.first + last.hi - last.lo + 1;
  if (table.dim() < 2 || table.size(-2) != rows || table.size(-1) != q.size(-1) ||
      !broadcasts_to(leading(table.shape(), 2), batch)) {
    fail(op, "expected a relative table [{}, {}], whose batch axes broadcast to {}, got {}", rows,
         q.size(-1), batch, table.shape());
  }
  const Autocast exact(std::nullopt);
  const DType dtype = compute_type(q.dtype());
  return matmul(finite_part(q), table.to(dtype).transpose(-2, -1))
      .contiguous()
      .reshape({batch.numel(), q.size(-2), rows});
}

ScoreTerms add_terms(std::string_view op, const AttentionOptions& options, const Shape& scores,
                     AttentionOperands& x) {
  ScoreTerms terms{.cap = options.soft_cap.value_or(0), .batch = leading(scores, 2)};
  if (options.bias) {
    x.bias = prepared_bias(op, *options.bias, x.q, scores);
    terms.bias = x.bias.is_sparse() ? AnyTensor(x.bias.sparse().detach()) : x.bias.dense().detach();
  }
  if (options.alibi_slopes) {
    x.slopes = prepared_slopes(op, *options.alibi_slopes, x.q);
    terms.slopes = x.slopes.detach();
  }
  if (options.relative) {
    add_relations(op, options.relative->relations, scores, x.q.device(), terms);
    x.products = table_products(op, options.relative->table, x.q, terms.relations.back());
    terms.products = x.products.detach();
  }
  return terms;
}

}  // namespace

Tensor finite_part(const Tensor& x) {
  const DType dtype = compute_type(x.dtype());
  return attach_gradient(elementwise("attention", ElementOp::finite, dtype, dtype, {x}), {x},
                         [](const Tensor& dy) { return Gradients{dy}; });
}

Shape four_axes(const Shape& shape) {
  const Shape padded = shape.size() == 2 ? concatenated({1}, shape) : shape;
  return concatenated({leading(padded, 3).numel()}, Shape(padded.end() - 3, padded.end()));
}

PreparedAttention prepare_attention(std::string_view op, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Pattern& pattern,
                                    const AttentionOptions& options) {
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
  ScoreTerms terms = add_terms(op, options, scores, x);

  double scale = options.scale.value_or(1 / std::sqrt(q.size(-1)));
  if (scale <= 0) {  // kernels take the row maximum before scaling, so the sign moves into q
    x.q = x.q * (scale < 0 ? -1 : 0);
    scale = scale < 0 ? -scale : 1;
  }
  const auto heads = [](const Tensor& y) { return reshaped(y, four_axes(y.shape())); };
  const auto any_learns = [](std::initializer_list<Tensor> tensors) {
    return grad_enabled() && std::ranges::any_of(tensors, &Tensor::requires_grad);
  };
  const bool terms_learn = any_learns({x.bias.values(), x.products, x.slopes});
  return {x,
          {heads(x.q), heads(x.k), heads(x.v), visible, pattern_batch, scale,
           next_dropout_rule(options.dropout, x.q.device()), std::move(terms),
           terms_learn || any_learns({x.q, x.k, x.v}), terms_learn}};
}

}  // namespace blksprs
