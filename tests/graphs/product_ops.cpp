// matmul and linear, with every mix of dense and sparse operands and results.
#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

AnyTensor any_matmul(Args x) {
  const bool left = x.list[0].is_sparse();
  const bool right = x.list[1].is_sparse();
  if (left && right) return matmul(x.sparse(0), x.sparse(1));
  if (left) return matmul(x.sparse(0), x[1]);
  return right ? matmul(x[0], x.sparse(1)) : matmul(x[0], x[1]);
}

Tensor dense_matmul(Args x) { return matmul(x[0], x[1]); }

Value product(Builder& g, const Value& x) {
  const bool on_left = g.percent(50);
  const int free_dim = on_left ? -1 : -2;
  Shape result = with_extent(x.shape(), free_dim, g.extent());
  Shape batch = g.broadcasting_to(batch_of(x.shape()));
  if (batch_of(result).numel() == 1 && g.percent(20)) {  // then x is the one that broadcasts
    result.insert(result.begin(), 2);
    batch = batch_of(result);
  }
  const Shape shape = on_left ? matrices(batch, x.size(-1), result.back())
                              : matrices(batch, result.end()[-2], x.size(-2));
  const int block_size =
      x.is_sparse() ? x.block_size() : std::min(g.block_size_for(shape), g.block_size_for(result));
  const Value other = g.percent(50) ? g.sparse(shape, block_size) : g.dense(shape);

  Step step{"matmul", {on_left ? x : other, on_left ? other : x}, any_matmul, dense_matmul};
  if (g.percent(35)) {
    const Layout out = g.layout_serving(result, block_size);
    step.name = "matmul onto a layout";
    step.op = [=](Args a) { return matmul(a.list[0], a.list[1], out); };
    step.layout = for_batch(out, result);
  } else if (x.is_sparse() && other.is_sparse()) {
    step.layout = product_of(stored(step.operands[0].layout()), stored(step.operands[1].layout()),
                             block_size);
  }
  return g.add(maybe_under_autocast(g, step));
}

Value product_with_vector(Builder& g, const Value& x) {
  if (x.dim() == 1 || g.percent(50))
    return g.add({"matmul", {x, g.dense({x.size(-1)})}, any_matmul, dense_matmul});
  return g.add({"matmul", {g.dense({x.size(-2)}), x}, any_matmul, dense_matmul});
}

Value layer(Builder& g, const Value& x) {
  const Shape shape{g.extent(), x.size(-1)};
  const bool sparse_weight = !x.is_sparse() && g.percent(50);
  const Value weight = sparse_weight ? g.sparse(shape, g.block_size_for(shape)) : g.dense(shape);
  const Value bias = g.optional({shape[0]});
  const auto op = [=](Args a) -> AnyTensor {
    if (a.list[0].is_sparse()) return linear(a.sparse(0), a[1], a[2]);
    return sparse_weight ? linear(a[0], a.sparse(1), a[2]) : linear(a[0], a[1], a[2]);
  };
  const auto twin = [](Args a) {
    const Tensor y = matmul(a[0], a[1].transpose(0, 1));
    return a[2].defined() ? a.rounded(y) + a[2] : y;
  };
  Step step{"linear", {x, weight, bias}, op, twin};
  if (x.is_sparse()) {
    const Tensor filled = sum(stored(x.layout()), -1, true) + (bias.defined() ? 1 : 0);
    step.layout = covering(filled.expand(with_extent(x.shape(), -1, shape[0])), x.block_size());
  }
  return g.add(maybe_under_autocast(g, step));
}

/// Few enough rows and columns for the other operand and the result to stay small.
bool is_factor(const Value& x) {
  constexpr int64_t kLongestSide = 700;
  return x.dim() >= 2 && x.size(-1) <= kLongestSide && x.size(-2) <= kLongestSide &&
         batch_of(x.shape()).numel() <= 16;
}

Value grouped_product(Builder& g, const Value& x) {
  const int64_t groups = g.between(1, 6);
  const Tensor owners = sort(g.indices({x.size(0)}, groups)).values;
  const Value weights = g.dense({groups, x.size(1), g.extent()});
  const auto twin = [=](Args a) {
    return matmul(a[0].unsqueeze(1), index_select(a[1], 0, owners)).squeeze(1);
  };
  return g.add(maybe_under_autocast(g, {"grouped_matmul",
                                        {x, weights, g.input(bincount(owners, groups))},
                                        [](Args a) { return grouped_matmul(a[0], a[1], a[2]); },
                                        twin}));
}

/// [tokens, choices, in, out].
Tensor chosen_matrices(const Tensor& weights, const Tensor& choices) {
  return index_select(weights, 0, choices.flatten())
      .reshape({choices.size(0), choices.size(1), weights.size(1), weights.size(2)});
}

Value gated_experts(Builder& g, const Value& x) {
  const int64_t groups = g.between(1, 4);
  const int64_t hidden = 4 * g.between(1, 4);
  const Shape choices{x.size(0), g.between(1, 3)};
  const auto op = [=](Args a) {
    return Routing(a[4], groups).gated_mlp(a[0], a[1], a[2], a[3], sigmoid<Expr>);
  };
  const auto twin = [](Args a) {
    const std::vector<Tensor> halves =
        chunk(matmul(a[0].unsqueeze(1).unsqueeze(1), chosen_matrices(a[1], a[4])), 2, -1);
    const Tensor gated = sigmoid(halves[0]) * halves[1] * a[3].unsqueeze(-1).unsqueeze(-1);
    return sum(matmul(gated, chosen_matrices(a[2], a[4])), 1).squeeze(1);
  };
  return g.add({"Routing::gated_mlp",
                {x, g.dense({groups, x.size(1), 2 * hidden}), g.dense({groups, hidden, g.extent()}),
                 g.dense(choices), g.input(g.indices(choices, groups))},
                op,
                twin});
}

bool is_rows(const Value& x) { return is_factor(x) && !x.is_sparse() && x.dim() == 2; }

}  // namespace

Step maybe_under_autocast(Builder& g, Step step) {
  if (g.percent(90)) return step;
  step.name += ", under Autocast";
  step.op = [op = step.op](Operands x) {
    const DType dtype = x.list[0].dtype();
    if (element_size(dtype) > 2) return op(x);
    for (AnyTensor& operand : x.list) {
      if (operand.defined() && operand.dtype() == dtype) operand = widened(operand);
    }
    const Autocast autocast(dtype);
    return op(x);
  };
  return step;
}

Recipes product_recipes() {
  return {{10, is_factor, product},
          {1, has_axes, product_with_vector},
          {3, is_factor, layer},
          {2, is_rows, grouped_product},
          {1, is_rows, gated_experts}};
}

}  // namespace blksprs::testing::graphs
