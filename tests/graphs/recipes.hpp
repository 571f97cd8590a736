// A recipe applies a random op of one family to a value, and draws whatever else that op takes.
#pragma once

#include "graphs/builder.hpp"

namespace blksprs::testing::graphs {

struct Recipe {
  /// How often it is chosen, among those that take the value.
  int weight;
  bool (*takes)(const Value& x);
  Value (*apply)(Builder& g, const Value& x);
};
using Recipes = std::vector<Recipe>;

Recipes elementwise_recipes();
Recipes shape_recipes();
Recipes row_recipes();
Recipes product_recipes();
Recipes block_recipes();
Recipes indexing_recipes();
Recipes attention_recipes();

inline bool is_anything(const Value& /*x*/) { return true; }
inline bool is_sparse(const Value& x) { return x.is_sparse(); }
inline bool is_dense(const Value& x) { return !x.is_sparse(); }
inline bool has_axes(const Value& x) { return x.dim() > 0; }
inline bool is_dense_with_axes(const Value& x) { return is_dense(x) && has_axes(x); }
inline bool is_dense_matrix(const Value& x) { return is_dense(x) && x.dim() >= 2; }

/// Adds `f(x)`, which takes either kind of tensor and keeps a layout.
template <class F>
Value map(Builder& g, const std::string& name, const Value& x, F f, const Function& twin = {}) {
  const Function dense = [=](Args a) { return f(a[0]); };
  const Function sparse = [=](Args a) { return f(a.sparse(0)); };
  return g.add({name, {x}, x.is_sparse() ? sparse : dense, twin ? twin : dense, x.layout()});
}

/// In f32 if it is in f16 or bf16, and else in f64.
AnyTensor widened(const AnyTensor& x);
/// Now and then gives a product or attention f32 operands, and lets Autocast round them back.
Step maybe_under_autocast(Builder& g, Step step);

/// A pattern for scores of this shape, and its mask in that shape.
Expected pattern_for(Builder& g, const Shape& scores);
/// Attention on new inputs with the shapes that models have, which other ops seldom give.
Value attention_of_a_model(Builder& g);

}  // namespace blksprs::testing::graphs
