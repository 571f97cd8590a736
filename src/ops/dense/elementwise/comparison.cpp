#include "blksprs/ops/comparison.hpp"

#include <cmath>

#include "ops/dense/elementwise/binary_gradient.hpp"
#include "ops/dense/elementwise/numbers.hpp"

namespace blksprs {
namespace {

bool fits_i64(const Operand& x) {
  return x.integer() || (x.number() == std::trunc(x.number()) && std::abs(x.number()) < 0x1p63);
}

Tensor compare(std::string_view name, ElementOp op, const Operand& a, const Operand& b) {
  const OpScope scope(name, a, b);
  DType dtype = common_type(name, a, b);
  if (!is_floating(dtype) && !fits_i64(a.is_number() ? a : b)) dtype = DType::f64;
  return elementwise(name, op, dtype, DType::boolean, {as_stored(a, dtype), as_stored(b, dtype)});
}

Tensor logical(std::string_view name, ElementOp op, const Tensor& a, const Tensor& b) {
  check_dtype(name, "the first operand", a, DType::boolean);
  check_dtype(name, "the second operand", b, DType::boolean);
  return compare(name, op, a, b);
}

}  // namespace

Tensor operator==(const Operand& a, const Operand& b) {
  return compare("==", ElementOp::equal, a, b);
}

Tensor operator!=(const Operand& a, const Operand& b) {
  return compare("!=", ElementOp::not_equal, a, b);
}

Tensor operator<(const Operand& a, const Operand& b) { return compare("<", ElementOp::less, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return compare(">", ElementOp::less, b, a); }

Tensor operator<=(const Operand& a, const Operand& b) {
  return compare("<=", ElementOp::less_equal, a, b);
}

Tensor operator>=(const Operand& a, const Operand& b) {
  return compare(">=", ElementOp::less_equal, b, a);
}

Tensor isnan(const Tensor& x) { return compare("isnan", ElementOp::not_equal, x, x); }

Tensor operator&(const Tensor& a, const Tensor& b) {
  return logical("&", ElementOp::minimum, a, b);
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return logical("|", ElementOp::maximum, a, b);
}

Tensor operator~(const Tensor& x) {
  check_dtype("~", "x", x, DType::boolean);
  return x == 0;
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const OpScope scope("where", condition, a, b);
  check_dtype("where", "condition", condition, DType::boolean);
  const DType dtype = a.is_number() && b.is_number() ? DType::f32 : common_type("where", a, b);
  check_number("where", a.is_number() ? a : b, dtype);
  const DType compute = dtype == DType::boolean ? DType::f64 : dtype;
  const auto saved = saved_if(requires_grad(a) || requires_grad(b), condition);
  return attach_binary_gradient(
      elementwise("where", ElementOp::select, compute, dtype, {condition, a, b}), a, b,
      [saved](const Tensor& dy) { return where(saved.get(), dy, 0); },
      [saved](const Tensor& dy) { return where(saved.get(), 0, dy); });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, double value) {
  const OpScope scope("masked_fill", x, mask);
  check_defined("masked_fill", "x", x);
  check_dtype("masked_fill", "mask", mask, DType::boolean);
  return where(mask, value, x);
}

}  // namespace blksprs
