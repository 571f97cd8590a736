// The attention weights, stored, from the library's other ops.
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/unary.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rows.hpp"
#include "core/pattern/pattern_node.hpp"
#include "ops/attention/stored_scores.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

constexpr auto kWeightsOp = "attention_weights";

/// With each head once for each query head that it serves.
Tensor repeated_heads(const Tensor& k, const Shape& batch) {
  const Shape matrix{k.size(-2), k.size(-1)};
  const int64_t groups = leading(k.shape(), 2).numel();
  return k.reshape(concatenated({groups, 1}, matrix))
      .expand(concatenated({groups, batch.numel() / std::max<int64_t>(groups, 1)}, matrix))
      .reshape(concatenated(batch, matrix));
}

/// The softmax of each row and its sink. Hidden scores are -∞.
BlksprsTensor softmax_beside(const BlksprsTensor& scores, const Tensor& sinks) {
  const Tensor own = sinks.reshape(concatenated(leading(scores.shape(), 2), {1, 1}));
  const Tensor largest = maximum(row_wise_max(scores.detach()), own.detach());
  const Tensor shift = where(largest == -INFINITY, 0, largest);
  const BlksprsTensor weights = exp(row_wise_sub(scores, shift));
  const Tensor total = row_wise_sum(weights) + exp(own - shift);
  return weights / where(total == 0, 1, total);
}

}  // namespace

BlksprsTensor attention_weights(const Tensor& q, const Tensor& k, const Pattern& pattern,
                                const AttentionOptions& options, int block_size) {
  const OpScope scope(kWeightsOp, q, k);
  check_block_size(kWeightsOp, block_size);
  AttentionOptions kept = options;
  kept.dropout = 0;
  const PreparedAttention prepared = prepare_attention(kWeightsOp, q, k, k, pattern, kept);
  const AttentionOperands& x = prepared.operands;
  const AttentionProblem& problem = prepared.problem;
  const Shape shape = concatenated(leading(q.shape(), 1), {k.size(-2)});
  const Layout layout = layout_for(kWeightsOp, for_each_head(pattern, shape), shape, block_size);

  const Autocast exact(std::nullopt);
  const DType dtype = compute_type(x.q.dtype());
  const auto scaled_products = [&](const Tensor& a, const Tensor& b) {
    const Tensor keys = repeated_heads(b, problem.score.batch);
    return matmul(a, keys.transpose(-2, -1), layout).values() * problem.scale;
  };
  Tensor products = scaled_products(x.q.detach().to(dtype), x.k.detach().to(dtype));
  if (grad_enabled() && (x.q.requires_grad() || x.k.requires_grad())) {
    products = attach_gradient(products, {scaled_products(finite_part(x.q), finite_part(x.k))},
                               [](const Tensor& dy) { return Gradients{dy}; });
  }
  const Pattern shown = for_each_head(problem.pattern, shape);
  const Tensor visible =
      softmax(BlksprsTensor::zeros(layout, {DType::f32, q.device()}), shown).values() > 0;
  const Tensor scores = stored_scores(prepared, {layout, products}, visible);
  const auto with_hidden_as = [&](double hidden) {
    return BlksprsTensor(layout, where(visible, scores, hidden));
  };
  if (!options.softmax) return with_hidden_as(0).to(x.q.dtype());
  if (options.sinks) return softmax_beside(with_hidden_as(-INFINITY), x.sinks).to(x.q.dtype());
  return softmax(BlksprsTensor(layout, scores), shown).to(x.q.dtype());
}

}  // namespace blksprs
