// Functions of each element, arithmetic and dropout, dense and sparse.
#include <numbers>

#include "graphs/recipes.hpp"

namespace blksprs::testing::graphs {
namespace {

struct Unary {
  const char* name;
  Tensor (*dense)(const Tensor&);
  BlksprsTensor (*sparse)(const BlksprsTensor&);
  Function twin{};
};

// Far from 0, the slopes of these four are small differences of terms near 1.
Tensor tanh_of(Args x) { return tanh_formula(x[0], x.rounded); }
Tensor sigmoid_formula(Args x) { return exp(x[0]) / x.rounded(1 + exp(x[0])); }
Tensor gelu_by_symmetry(Args x) { return x.rounded(x[0]) + gelu(-x[0]); }
Tensor gelu_tanh_formula(Args x) {
  const Tensor inner = std::sqrt(2 / std::numbers::pi) * (x[0] + 0.044715 * x[0] * x[0] * x[0]);
  return x[0] * (1 + x.rounded(tanh(inner))) / 2;
}

Value apply(Builder& g, const Unary& f, const Value& x) {
  const Function dense = [=](Args a) { return f.dense(a[0]); };
  const Function sparse = [=](Args a) { return f.sparse(a.sparse(0)); };
  return g.add({f.name, {x}, x.is_sparse() ? sparse : dense, f.twin ? f.twin : dense, x.layout()});
}

Value positive(Builder& g, const Value& x) {
  return map(g, "0.5 +", apply(g, {"abs", abs, abs}, x), [](const auto& y) { return 0.5 + y; });
}

Value function(Builder& g, const Value& x) {
  const auto f = g.one_of<Unary>({{"negate", operator-, operator-},
                                  {"abs", abs, abs},
                                  {"exp", exp, exp},
                                  {"sin", sin, sin},
                                  {"cos", cos, cos},
                                  {"relu", relu, relu},
                                  {"silu", silu, silu},
                                  {"softplus", softplus, softplus},
                                  {"tanh", tanh, tanh, tanh_of},
                                  {"sigmoid", sigmoid, sigmoid, sigmoid_formula},
                                  {"gelu", gelu, gelu, gelu_by_symmetry},
                                  {"gelu_tanh", gelu_tanh, gelu_tanh, gelu_tanh_formula}});
  return apply(g, f, x);
}

Value function_of_positive(Builder& g, const Value& x) {
  const auto f = g.one_of<Unary>(
      {{"log", log, log}, {"sqrt", sqrt, sqrt}, {"rsqrt", rsqrt, rsqrt}, {"log1p", log1p, log1p}});
  return apply(g, f, positive(g, x));
}

Value power(Builder& g, const Value& x) {
  const double exponent = g.one_of({0.0, 1.0, 2.0, 3.0, 1.5, -1.0});
  const bool takes_any_base = exponent >= 0 && exponent == std::floor(exponent);
  return map(g, formatted("pow {}", exponent), takes_any_base ? x : positive(g, x),
             [=](const auto& y) { return pow(y, exponent); });
}

Value clamped(Builder& g, const Value& x) {
  const double low = g.one_of({-1.375, -0.375, 0.0});
  return map(g, formatted("clamp from {}", low), x,
             [=](const auto& y) { return clamp(y, low, 0.875); });
}

Value dropped(Builder& g, const Value& x) {
  const double probability = g.one_of({0.0, 0.1, 0.5});
  const auto drop = [=](const auto& y) { return dropout(y, probability); };
  const auto twin = [=, layout = x.layout()](Args a) {
    if (layout.defined())
      return a[0] * dense_on_host(drop(BlksprsTensor::ones(layout, DType::f64)));
    return a[0] * drop(Tensor::ones(a[0].shape(), DType::f64));
  };
  return map(g, formatted("dropout {}", probability), x, drop, twin);
}

template <class A, class B>
AnyTensor calculate(char sign, const A& a, const B& b) {
  if constexpr (requires { a / b; }) {
    if (sign == '/') return a / b;
  }
  return sign == '+' ? a + b : sign == '-' ? a - b : a * b;
}

AnyTensor calculate_any(char sign, const AnyTensor& a, const AnyTensor& b) {
  if (a.is_sparse() && b.is_sparse()) return calculate(sign, a.sparse(), b.sparse());
  if (a.is_sparse()) return calculate(sign, a.sparse(), b.dense());
  if (b.is_sparse()) return calculate(sign, a.dense(), b.sparse());
  return calculate(sign, a.dense(), b.dense());
}

Value with_number(Builder& g, const Value& x) {
  const char sign = g.one_of({'+', '-', '*', '/'});
  const double number = g.one_of({-1.7, 0.3, 2.0});
  if (g.percent(50)) {
    return map(g, formatted("x {} {}", sign, number), x,
               [=](const auto& y) { return calculate(sign, y, number); });
  }
  return map(g, formatted("{} {} x", number, sign), sign == '/' ? positive(g, x) : x,
             [=](const auto& y) { return calculate(sign, number, y); });
}

Value with_dense(Builder& g, const Value& x) {
  const char sign = g.one_of({'+', '-', '*', '/'});
  Value a = x;
  Value b = g.dense(g.broadcasting_to(x.shape()));
  if (g.percent(50)) std::swap(a, b);
  if (sign == '/') b = positive(g, b);
  const auto twin = [sign](Args y) {
    return calculate(sign, y[0], sign == '/' ? where(y[1] == 0, 1, y[1]) : y[1]);
  };
  return g.add({{sign},
                {a, b},
                [=](Args y) { return calculate_any(sign, y.list[0], y.list[1]); },
                twin,
                x.layout()});
}

Value with_sparse(Builder& g, const Value& x) {
  const char sign = g.one_of({'+', '-', '*'});
  Value a = x;
  Value b = g.sparse(g.serving(x.shape()), x.block_size());
  if (g.percent(50)) std::swap(a, b);
  const Tensor in_a = stored(a.layout());
  const Tensor in_b = stored(b.layout());
  const auto op = [=](Args y) { return calculate_any(sign, y.list[0], y.list[1]); };
  return g.add(
      {{sign}, {a, b}, op, op, covering(sign == '*' ? in_a & in_b : in_a | in_b, x.block_size())});
}

/// A product of two types, which promotes, and a cast back.
Value promoted(Builder& g, const Value& x) {
  const auto op = [](Args a) -> AnyTensor {
    const AnyTensor product = calculate_any('*', widened(a.list[0]), a[1]);
    if (product.is_sparse()) return product.sparse().to(a[1].dtype());
    return product.dense().to(a[1].dtype());
  };
  return g.add({"widened *",
                {x, g.dense(g.broadcasting_to(x.shape()))},
                op,
                [](Args a) { return a[0] * a[1]; },
                x.layout()});
}

Value fused(Builder& g, const Value& x) {
  const auto f = [](const auto& a, const auto& b) { return a * softplus(b); };
  const auto op = [=](Args a) -> AnyTensor {
    if (a.list[0].is_sparse()) return fuse(f, a.sparse(0), a[1]);
    return fuse(f, a[0], a[1]);
  };
  return g.add({"fuse",
                {x, g.dense(g.broadcasting_to(x.shape()))},
                op,
                [=](Args a) { return f(a[0], a[1]); },
                x.layout()});
}

Value dense_pair(Builder& g, const Value& x) {
  const Value y = g.dense(g.broadcasting_to(x.shape()));
  if (g.percent(35)) return g.add({"maximum", {x, y}, [](Args a) { return maximum(a[0], a[1]); }});
  if (g.percent(50)) return g.add({"minimum", {y, x}, [](Args a) { return minimum(a[0], a[1]); }});
  const Value exponent = apply(g, {"sin", sin, sin}, y);
  return g.add({"pow", {positive(g, x), exponent}, [](Args a) { return pow(a[0], a[1]); }});
}

Value selected(Builder& g, const Value& x) {
  const Value mask = g.input(g.flags(g.broadcasting_to(x.shape()), 50));
  if (g.percent(40))
    return g.add({"masked_fill", {x, mask}, [](Args a) { return masked_fill(a[0], a[1], 1.5); }});
  const Value y = g.dense(g.broadcasting_to(x.shape()));
  return g.add({"where", {mask, x, y}, [](Args a) { return where(a[0], a[1], a[2]); }});
}

Value outer_sum(Builder& g, const Value& x) {
  const Value per_col = g.dense(with_extent(x.shape(), -1, g.extent()));
  Shape shape = x.shape();
  shape.push_back(per_col.size(-1));
  const Layout layout = g.layout_serving(shape, g.block_size_for(shape));
  const bool adds = g.percent(50);
  return g.add({adds ? "broadcast_add" : "broadcast_sub",
                {x, per_col},
                [=](Args a) { return (adds ? broadcast_add : broadcast_sub)(a[0], a[1], layout); },
                [=](Args a) { return a[0].unsqueeze(-1) + (adds ? a[1] : -a[1]).unsqueeze(-2); },
                for_batch(layout, shape)});
}

bool is_few_numbers(const Value& x) { return is_dense_with_axes(x) && x.shape().numel() <= 300; }

}  // namespace

AnyTensor widened(const AnyTensor& x) {
  const DType dtype = element_size(x.dtype()) == 2 ? DType::f32 : DType::f64;
  if (x.is_sparse()) return x.sparse().to(dtype);
  return x.dense().to(dtype);
}

Recipes elementwise_recipes() {
  return {{6, is_anything, function},   {2, is_anything, function_of_positive},
          {1, is_anything, power},      {1, is_anything, clamped},
          {1, is_anything, dropped},    {2, is_anything, with_number},
          {4, is_anything, with_dense}, {4, is_sparse, with_sparse},
          {1, is_anything, promoted},   {2, is_dense, dense_pair},
          {1, is_dense, selected},      {3, is_few_numbers, outer_sum},
          {1, is_anything, fused}};
}

}  // namespace blksprs::testing::graphs
