#include "blksprs/ops/arithmetic.hpp"

#include <cmath>

#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/unary.hpp"
#include "ops/dense/elementwise/binary_gradient.hpp"
#include "ops/dense/elementwise/numbers.hpp"

namespace blksprs {
namespace {

DType checked_type(std::string_view name, ElementOp op, const Operand& a, const Operand& b) {
  const DType dtype = common_type(name, a, b);
  const bool needs_float = op == ElementOp::div || op == ElementOp::pow;
  if (dtype == DType::boolean || (needs_float && !is_floating(dtype))) {
    fail(name, "expected a {} tensor, got {}; convert it with to()",
         needs_float ? "floating" : "numeric", dtype);
  }
  check_number(name, a.is_number() ? a : b, dtype);
  return dtype;
}

Tensor compute(std::string_view name, ElementOp op, const Operand& a, const Operand& b) {
  const DType dtype = checked_type(name, op, a, b);
  return elementwise(name, op, dtype, dtype, {a, b});
}

Tensor unchanged(const Tensor& dy) { return dy; }

Tensor extremum(std::string_view name, ElementOp op, const Operand& a, const Operand& b) {
  const OpScope scope(name, a, b);
  const auto share_of = [op](const Operand& own, const Operand& other) {
    return
        [op, own = SavedOperand(true, own), other = SavedOperand(true, other)](const Tensor& dy) {
          const Tensor loses =
              op == ElementOp::maximum ? own.get() < other.get() : own.get() > other.get();
          return where(loses, 0, where(own.get() == other.get(), dy / 2, dy));
        };
  };
  return attach_binary_gradient(compute(name, op, a, b), a, b, share_of(a, b), share_of(b, a));
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  const OpScope scope("add", a, b);
  return attach_binary_gradient(compute("add", ElementOp::add, a, b), a, b, unchanged, unchanged);
}

Tensor operator-(const Operand& a, const Operand& b) {
  const OpScope scope("subtract", a, b);
  return attach_binary_gradient(compute("subtract", ElementOp::sub, a, b), a, b, unchanged,
                                [](const Tensor& dy) { return -dy; });
}

Tensor operator*(const Operand& a, const Operand& b) {
  const OpScope scope("multiply", a, b);
  return attach_binary_gradient(
      compute("multiply", ElementOp::mul, a, b), a, b,
      [b = SavedOperand(requires_grad(a), b)](const Tensor& dy) { return dy * b.get(); },
      [a = SavedOperand(requires_grad(b), a)](const Tensor& dy) { return dy * a.get(); });
}

Tensor operator/(const Operand& a, const Operand& b) {
  const OpScope scope("divide", a, b);
  const Tensor y = compute("divide", ElementOp::div, a, b);
  const SavedOperand divisor(true, b);
  return attach_binary_gradient(
      y, a, b, [divisor](const Tensor& dy) { return dy / divisor.get(); },
      [divisor, y = saved_if(requires_grad(b), y)](const Tensor& dy) {
        return -dy * (y.get() / divisor.get());
      });
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const OpScope scope("pow", base, exponent);
  const SavedOperand saved_base(true, base);
  const SavedOperand saved_exponent(true, exponent);
  // The limits at a base of 0 are 0, where the plain formulas give 0 times ∞.
  const auto fused = [=](auto slope) {
    return [=](const Tensor& dy) {
      const Operand x = saved_base.get();
      const Operand p = saved_exponent.get();
      const auto f = [&](const Expr& a, const Expr& b, const Expr& grad) {
        return slope(a, b, grad).to(dy.dtype());
      };
      if (x.is_number()) return fuse(f, x.number(), p.tensor(), dy);
      return p.is_number() ? fuse(f, x.tensor(), p.number(), dy)
                           : fuse(f, x.tensor(), p.tensor(), dy);
    };
  };
  const auto for_base = fused([](const Expr& x, const Expr& p, const Expr& dy) {
    return where(p == 0, 0, dy * (p * pow(x, p - 1)));
  });
  const auto for_exponent = fused([](const Expr& x, const Expr& p, const Expr& dy) {
    return dy * where((x == 0) & (p >= 0), 0, pow(x, p) * log(x));
  });
  return attach_binary_gradient(compute("pow", ElementOp::pow, base, exponent), base, exponent,
                                for_base, for_exponent);
}

Tensor maximum(const Operand& a, const Operand& b) {
  return extremum("maximum", ElementOp::maximum, a, b);
}

Tensor minimum(const Operand& a, const Operand& b) {
  return extremum("minimum", ElementOp::minimum, a, b);
}

Tensor clamp(const Tensor& x, double low, double high) {
  const OpScope scope("clamp", x);
  if (!std::islessequal(low, high)) fail("clamp", "expected low <= high, got {} and {}", low, high);
  for (const double bound : {low, high}) checked_type("clamp", ElementOp::clamp, x, bound);
  Tensor y = elementwise("clamp", ElementOp::clamp, x.dtype(), x.dtype(), {x, low, high});
  return attach_gradient(std::move(y), {x}, [low, high, x = Saved(x)](const Tensor& dy) {
    return Gradients{where((x.get() >= low) & (x.get() <= high), dy, 0)};
  });
}

}  // namespace blksprs
