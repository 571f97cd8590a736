// The attention weights, stored, from the library's other ops.
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/unary.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "blksprs/sparse/rows.hpp"
#include "core/pattern/pattern_node.hpp"
#include "ops/attention/problem.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

constexpr auto kOp = "attention_weights";

/// The head, query and key of each stored entry. They broadcast to the shape of the values.
struct Pairs {
  Pairs(const Layout& layout, Device device) {
    const int size = layout.block_size();
    const Tensor blocks = layout.coordinates(device).reshape({layout.block_count(), 3, 1, 1});
    const Tensor within = Tensor::arange(size, {DType::i64, device});
    head = blocks.select(1, 0);
    query = minimum(blocks.select(1, 1) * size + within.unsqueeze(1), impl_of(layout).rows() - 1);
    key = minimum(blocks.select(1, 2) * size + within, impl_of(layout).cols() - 1);
  }

  Tensor head;
  Tensor query;
  Tensor key;
};

/// The elements at row-major positions.
Tensor take(const Tensor& x, const Tensor& positions) {
  return index_select(x.flatten(), 0, positions.flatten()).reshape(positions.shape());
}

Tensor relative_term(const ScoreTerms& terms, int64_t n, const Tensor& products, const Pairs& at) {
  const auto coordinates = [&](const Tensor& all, const Tensor& positions) {
    return take(all.select(1, n), at.head * all.size(2) + positions);
  };
  const Tensor a = coordinates(terms.query_coordinates, at.query);
  const Tensor b = coordinates(terms.key_coordinates, at.key);
  const auto [lo, hi, first] = terms.relations[n];
  const Tensor row = minimum(maximum(a - b, lo), hi) + (first - lo);
  return where((a != RelationRows::kInvalid) & (b != RelationRows::kInvalid),
               take(products, (at.head * products.size(1) + at.query) * products.size(2) + row), 0);
}

BlksprsTensor on_layout(const AnyTensor& bias, const Layout& layout) {
  if (!bias.is_sparse()) return spread(kOp, bias.dense(), layout);
  return onto(kOp, adapt_layout(bias.sparse(), layout.block_size()), layout);
}

/// With each head once for each query head that it serves.
Tensor repeated_heads(const Tensor& k, const Shape& batch) {
  const Shape matrix{k.size(-2), k.size(-1)};
  const int64_t groups = leading(k.shape(), 2).numel();
  return k.reshape(concatenated({groups, 1}, matrix))
      .expand(concatenated({groups, batch.numel() / std::max<int64_t>(groups, 1)}, matrix))
      .reshape(concatenated(batch, matrix));
}

}  // namespace

BlksprsTensor attention_weights(const Tensor& q, const Tensor& k, const Pattern& pattern,
                                const AttentionOptions& options, int block_size) {
  const OpScope scope(kOp, q, k);
  check_block_size(kOp, block_size);
  AttentionOptions kept = options;
  kept.dropout = 0;
  const auto [x, problem] = prepare_attention(kOp, q, k, k, pattern, kept);
  const ScoreTerms& terms = problem.terms;
  const Shape shape = concatenated(leading(q.shape(), 1), {k.size(-2)});
  const Layout layout = layout_for(kOp, for_each_head(pattern, shape), shape, block_size);

  const Autocast exact(std::nullopt);
  const DType dtype = compute_type(x.q.dtype());
  const auto capped_products = [&, scale = problem.scale](const Tensor& a, const Tensor& b) {
    const Tensor products =
        matmul(a, repeated_heads(b, terms.batch).transpose(-2, -1), layout).values() * scale;
    return terms.cap > 0 ? tanh(products / terms.cap) * terms.cap : products;
  };
  Tensor scores = capped_products(x.q.detach().to(dtype), x.k.detach().to(dtype));
  if (grad_enabled() && (x.q.requires_grad() || x.k.requires_grad())) {
    scores = attach_gradient(scores, {capped_products(finite_part(x.q), finite_part(x.k))},
                             [](const Tensor& dy) { return Gradients{dy}; });
  }
  if (x.bias.defined()) scores = scores + on_layout(x.bias, layout).values();
  const Pairs at(layout, q.device());
  if (x.slopes.defined()) {
    const Tensor distance = abs(at.query + (k.size(-2) - q.size(-2)) - at.key);
    scores = scores - take(x.slopes, at.head) * distance;
  }
  for (int64_t n = 0; n < std::ssize(terms.relations); ++n)
    scores = scores + relative_term(terms, n, x.products, at);
  return softmax(BlksprsTensor(layout, scores), for_each_head(problem.pattern, shape))
      .to(x.q.dtype());
}

}  // namespace blksprs
