#include "blksprs/ops/unary.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// What a function's gradient is computed from.
enum class From { input, result };

/// `gradient(saved, dy)` gives dx.
template <class Gradient>
Tensor function_of(std::string_view name, ElementOp op, const Tensor& x, From from,
                   Gradient gradient) {
  const OpScope scope(name, x);
  check_defined(name, "x", x);
  if (op != ElementOp::abs) check_floating(name, "x", x);
  Tensor y = elementwise(name, op, x.dtype(), x.dtype(), {x});
  const auto saved = saved_if(x.requires_grad(), from == From::input ? x : y);
  return attach_gradient(std::move(y), {x}, [saved, gradient](const Tensor& dy) {
    return Gradients{gradient(saved.get(), dy)};
  });
}

/// A gradient that is one kernel.
auto fused(ElementOp op) {
  return [op](const Tensor& saved, const Tensor& dy) {
    return elementwise("backward", op, dy.dtype(), dy.dtype(), {saved, dy});
  };
}

Tensor rounded(std::string_view name, ElementOp op, const Tensor& x) {
  const OpScope scope(name, x);
  check_floating(name, "x", x);
  return attach_gradient(elementwise(name, op, x.dtype(), x.dtype(), {x}), {x},
                         [](const Tensor& dy) { return Gradients{zeros_like(dy)}; });
}

}  // namespace

Tensor operator-(const Tensor& x) {
  const OpScope scope("negate", x);
  check_defined("negate", "x", x);
  if (x.dtype() == DType::boolean) fail("negate", "expected a numeric tensor, got boolean; use ~");
  return attach_gradient(elementwise("negate", ElementOp::neg, x.dtype(), x.dtype(), {x}), {x},
                         [](const Tensor& dy) { return Gradients{-dy}; });
}

Tensor abs(const Tensor& x) {
  return function_of("abs", ElementOp::abs, x, From::input, fused(ElementOp::abs_grad));
}

Tensor exp(const Tensor& x) {
  return function_of("exp", ElementOp::exp, x, From::result,
                     [](const Tensor& y, const Tensor& dy) { return dy * y; });
}

Tensor log(const Tensor& x) {
  return function_of("log", ElementOp::log, x, From::input,
                     [](const Tensor& input, const Tensor& dy) { return dy / input; });
}

Tensor sqrt(const Tensor& x) {
  return function_of("sqrt", ElementOp::sqrt, x, From::result,
                     [](const Tensor& y, const Tensor& dy) { return dy / (2 * y); });
}

Tensor rsqrt(const Tensor& x) {
  return function_of("rsqrt", ElementOp::rsqrt, x, From::result,
                     [](const Tensor& y, const Tensor& dy) { return -0.5 * dy * y * y * y; });
}

Tensor sin(const Tensor& x) {
  return function_of("sin", ElementOp::sin, x, From::input,
                     [](const Tensor& input, const Tensor& dy) { return dy * cos(input); });
}

Tensor cos(const Tensor& x) {
  return function_of("cos", ElementOp::cos, x, From::input,
                     [](const Tensor& input, const Tensor& dy) { return -dy * sin(input); });
}

Tensor tanh(const Tensor& x) {
  return function_of("tanh", ElementOp::tanh, x, From::result, fused(ElementOp::tanh_grad));
}

Tensor sigmoid(const Tensor& x) {
  return function_of("sigmoid", ElementOp::sigmoid, x, From::result,
                     fused(ElementOp::sigmoid_grad));
}

Tensor relu(const Tensor& x) {
  return function_of("relu", ElementOp::relu, x, From::result, fused(ElementOp::relu_grad));
}

Tensor gelu(const Tensor& x) {
  return function_of("gelu", ElementOp::gelu, x, From::input, fused(ElementOp::gelu_grad));
}

Tensor gelu_tanh(const Tensor& x) {
  return function_of("gelu_tanh", ElementOp::gelu_tanh, x, From::input,
                     fused(ElementOp::gelu_tanh_grad));
}

Tensor silu(const Tensor& x) {
  return function_of("silu", ElementOp::silu, x, From::input, fused(ElementOp::silu_grad));
}

template <class>
Tensor erf(const Tensor& x) {
  return function_of("erf", ElementOp::erf, x, From::input, fused(ElementOp::erf_grad));
}
template BLKSPRS_EXPORTED Tensor erf(const Tensor&);

template <class>
Tensor log1p(const Tensor& x) {
  return function_of("log1p", ElementOp::log1p, x, From::input,
                     [](const Tensor& input, const Tensor& dy) { return dy / (input + 1); });
}
template BLKSPRS_EXPORTED Tensor log1p(const Tensor&);

template <class>
Tensor expm1(const Tensor& x) {
  return function_of("expm1", ElementOp::expm1, x, From::input,
                     [](const Tensor& input, const Tensor& dy) { return dy * exp(input); });
}
template BLKSPRS_EXPORTED Tensor expm1(const Tensor&);

template <class>
Tensor softplus(const Tensor& x) {
  return function_of("softplus", ElementOp::softplus, x, From::input,
                     fused(ElementOp::softplus_grad));
}
template BLKSPRS_EXPORTED Tensor softplus(const Tensor&);

template <class>
Tensor floor(const Tensor& x) {
  return rounded("floor", ElementOp::floor, x);
}
template BLKSPRS_EXPORTED Tensor floor(const Tensor&);

template <class>
Tensor ceil(const Tensor& x) {
  return rounded("ceil", ElementOp::ceil, x);
}
template BLKSPRS_EXPORTED Tensor ceil(const Tensor&);

template <class>
Tensor round(const Tensor& x) {
  return rounded("round", ElementOp::round, x);
}
template BLKSPRS_EXPORTED Tensor round(const Tensor&);

}  // namespace blksprs
