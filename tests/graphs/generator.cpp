#include "graphs/generator.hpp"

#include <cmath>

#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

/// Each recipe as many times as it weighs.
Recipes all_recipes() {
  Recipes all;
  for (const auto family : {elementwise_recipes, shape_recipes, row_recipes, product_recipes,
                            block_recipes, indexing_recipes, attention_recipes}) {
    for (const Recipe& recipe : family()) all.insert(all.end(), recipe.weight, recipe);
  }
  return all;
}

Value apply_any_recipe(Builder& g, const Value& x) {
  static const Recipes recipes = all_recipes();
  for (;;) {
    const Recipe& recipe = g.one_of(recipes);
    if (recipe.takes(x)) return recipe.apply(g, x);
  }
}

double largest_finite(const AnyTensor& x) {
  const Tensor sizes = abs(x.values());
  return sizes.numel() == 0 ? 0 : max(where(sizes == kInfinity, 0, sizes)).item<double>();
}

/// Adds ops that make x finite and of order 1, so that any op can take it in any type. The limits
/// are no round numbers, lest a last bit decide.
Value tamed(Builder& g, Value x) {
  if (sum(x.values() == -kInfinity).item<int64_t>() > 0)
    x = map(g, "clamp to ±3", x, [](const auto& y) { return clamp(y, -3, 3); });
  const double size = largest_finite(x);
  if (size < 0.013 || (size > 0.37 && size < 7.3)) return x;
  const double factor = std::exp2(std::round(std::log2(2.9 / size)));
  return map(g, formatted("times {}", factor), x, [=](const auto& y) { return y * factor; });
}

Value first_value(Builder& g) {
  if (g.percent(15)) return tamed(g, attention_of_a_model(g));
  if (g.percent(4)) {  // kernels for rows change with their length
    const int64_t multiple = g.one_of({8, 1});
    return g.dense({g.between(1, 3), multiple * g.between(40, 600)});
  }
  const Shape batch = g.batch();
  const int64_t rows = g.extent();
  const Shape shape = matrices(batch, rows, g.extent());
  return g.percent(60) ? g.sparse(shape, g.block_size_for(shape)) : g.dense(shape);
}

/// The results are the values that nothing uses, and a few others.
void choose_results(Graph& graph, Dice& dice) {
  for (Node& node : graph.nodes) {
    node.is_result = !node.is_input();
    for (const int operand : node.operands) {
      if (operand != kAbsent && dice.percent(85)) graph.nodes[operand].is_result = false;
    }
  }
}

void choose_settings(Graph& graph, Dice& dice) {
  graph.dtype = dice.one_of({DType::f64, DType::f32, DType::f32, DType::f16, DType::f16, DType::f16,
                             DType::bf16, DType::bf16, DType::bf16});
  graph.kernels = {dice.percent(40) ? 0 : dice.one_of({16, 32, 64, 128, 256, 256}),
                   dice.percent(20)};
  graph.deterministic = dice.percent(20);
  constexpr double kSafeInF16 = 2e4;
  for (const Node& node : graph.nodes) {
    if (graph.dtype == DType::f16 && !node.is_input() && largest_finite(node.sample) > kSafeInF16)
      graph.dtype = DType::bf16;
  }
}

}  // namespace

void generate(Graph& graph, Device device) {
  Builder g(graph, device);
  g.offer(first_value(g));
  for (int64_t steps = g.between(2, 6); steps > 0; --steps)
    g.offer(tamed(g, apply_any_recipe(g, g.recent())));
  choose_results(graph, g);
  choose_settings(graph, g);
}

}  // namespace blksprs::testing::graphs
