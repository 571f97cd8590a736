// Each op is the dense one on the values, once the operands are on one layout. The constructor
// of BlksprsTensor then restores the zero padding.
#include "blksprs/sparse/elementwise.hpp"

#include "autograd/anomaly.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/dropout.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/runtime/settings.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

Tensor stored(std::string_view op, const BlksprsTensor& x) {
  check_defined(op, "x", x);
  return x.values();
}

/// `combine` of x's values and of `other` at each of their positions.
template <class Combine>
BlksprsTensor beside(std::string_view op, const BlksprsTensor& x, const Operand& other,
                     Combine combine) {
  const OpScope scope(op, x, other);
  check_defined(op, "the sparse operand", x);
  if (!other.is_number()) check_device(op, "the dense operand", other.tensor(), x.device());
  const Operand stored_other =
      other.is_number() ? other : spread(op, other.tensor(), x.layout()).values();
  const Tensor values = [&] {
    ThreadSettings settings = thread_settings();
    if (impl_of(x.layout()).is_ragged()) settings.results_are_final = false;
    const SettingsScope until_padding_is_zeroed(settings);
    return combine(x.values(), stored_other);
  }();
  return {x.layout(), values};
}

template <class Combine>
auto swapped(Combine combine) {
  return [combine](const Operand& a, const Operand& b) { return combine(b, a); };
}

/// `combine` of the two tensors' values, on the layout that `join` makes of theirs.
template <class Join, class Combine>
BlksprsTensor on_joint_layout(std::string_view op, const BlksprsTensor& a, const BlksprsTensor& b,
                              Join join, Combine combine) {
  const OpScope scope(op, a, b);
  check_defined(op, "the first operand", a);
  check_device(op, "the second operand", b, a.device());
  check_block_size(op, "the second operand", b, a.layout().block_size());
  const Layout layout = join(a.layout(), b.layout());
  return {layout, combine(onto(op, a, layout).values(), onto(op, b, layout).values())};
}

template <class Combine>
BlksprsTensor outer(std::string_view op, const Tensor& per_row, const Tensor& per_col,
                    const Layout& layout, Combine combine) {
  const OpScope scope(op, per_row, per_col);
  check_min_rank(op, "per_row", per_row, 1);
  check_min_rank(op, "per_col", per_col, 1);
  check_device(op, "per_col", per_col, per_row.device());
  check_defined(op, "layout", layout);
  const Shape batch =
      broadcast_shapes(op, leading(per_row.shape(), 1), leading(per_col.shape(), 1));
  const Layout blocks =
      expanded(op, layout, concatenated(batch, {per_row.size(-1), per_col.size(-1)}));
  return combine(spread(op, per_row.unsqueeze(-1), blocks),
                 spread(op, per_col.unsqueeze(-2), blocks));
}

}  // namespace

BlksprsTensor operator-(const BlksprsTensor& x) { return {x.layout(), -stored("negate", x)}; }
BlksprsTensor abs(const BlksprsTensor& x) { return {x.layout(), abs(stored("abs", x))}; }
BlksprsTensor exp(const BlksprsTensor& x) { return {x.layout(), exp(stored("exp", x))}; }
BlksprsTensor log(const BlksprsTensor& x) { return {x.layout(), log(stored("log", x))}; }
BlksprsTensor sqrt(const BlksprsTensor& x) { return {x.layout(), sqrt(stored("sqrt", x))}; }
BlksprsTensor rsqrt(const BlksprsTensor& x) { return {x.layout(), rsqrt(stored("rsqrt", x))}; }
BlksprsTensor sin(const BlksprsTensor& x) { return {x.layout(), sin(stored("sin", x))}; }
BlksprsTensor cos(const BlksprsTensor& x) { return {x.layout(), cos(stored("cos", x))}; }
BlksprsTensor tanh(const BlksprsTensor& x) { return {x.layout(), tanh(stored("tanh", x))}; }
BlksprsTensor sigmoid(const BlksprsTensor& x) {
  return {x.layout(), sigmoid(stored("sigmoid", x))};
}
BlksprsTensor relu(const BlksprsTensor& x) { return {x.layout(), relu(stored("relu", x))}; }
BlksprsTensor gelu(const BlksprsTensor& x) { return {x.layout(), gelu(stored("gelu", x))}; }
BlksprsTensor gelu_tanh(const BlksprsTensor& x) {
  return {x.layout(), gelu_tanh(stored("gelu_tanh", x))};
}
BlksprsTensor silu(const BlksprsTensor& x) { return {x.layout(), silu(stored("silu", x))}; }

template <class>
BlksprsTensor erf(const BlksprsTensor& x) {
  return {x.layout(), erf(stored("erf", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor erf(const BlksprsTensor&);

template <class>
BlksprsTensor log1p(const BlksprsTensor& x) {
  return {x.layout(), log1p(stored("log1p", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor log1p(const BlksprsTensor&);

template <class>
BlksprsTensor expm1(const BlksprsTensor& x) {
  return {x.layout(), expm1(stored("expm1", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor expm1(const BlksprsTensor&);

template <class>
BlksprsTensor softplus(const BlksprsTensor& x) {
  return {x.layout(), softplus(stored("softplus", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor softplus(const BlksprsTensor&);

template <class>
BlksprsTensor floor(const BlksprsTensor& x) {
  return {x.layout(), floor(stored("floor", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor floor(const BlksprsTensor&);

template <class>
BlksprsTensor ceil(const BlksprsTensor& x) {
  return {x.layout(), ceil(stored("ceil", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor ceil(const BlksprsTensor&);

template <class>
BlksprsTensor round(const BlksprsTensor& x) {
  return {x.layout(), round(stored("round", x))};
}
template BLKSPRS_EXPORTED BlksprsTensor round(const BlksprsTensor&);

BlksprsTensor pow(const BlksprsTensor& x, double exponent) {
  return {x.layout(), pow(stored("pow", x), exponent)};
}

BlksprsTensor clamp(const BlksprsTensor& x, double low, double high) {
  return {x.layout(), clamp(stored("clamp", x), low, high)};
}

BlksprsTensor dropout(const BlksprsTensor& x, double probability, bool training) {
  return {x.layout(), dropout(stored("dropout", x), probability, training)};
}

BlksprsTensor operator+(const BlksprsTensor& a, const BlksprsTensor& b) {
  return on_joint_layout("add", a, b, std::bit_or(), std::plus());
}

BlksprsTensor operator-(const BlksprsTensor& a, const BlksprsTensor& b) {
  return on_joint_layout("subtract", a, b, std::bit_or(), std::minus());
}

BlksprsTensor operator*(const BlksprsTensor& a, const BlksprsTensor& b) {
  return on_joint_layout("multiply", a, b, std::bit_and(), std::multiplies());
}

BlksprsTensor operator+(const BlksprsTensor& a, const Operand& b) {
  return beside("add", a, b, std::plus());
}

BlksprsTensor operator-(const BlksprsTensor& a, const Operand& b) {
  return beside("subtract", a, b, std::minus());
}

BlksprsTensor operator*(const BlksprsTensor& a, const Operand& b) {
  return beside("multiply", a, b, std::multiplies());
}

BlksprsTensor operator/(const BlksprsTensor& a, const Operand& b) {
  return beside("divide", a, b, std::divides());
}

BlksprsTensor operator+(const Operand& a, const BlksprsTensor& b) {
  return beside("add", b, a, swapped(std::plus()));
}

BlksprsTensor operator-(const Operand& a, const BlksprsTensor& b) {
  return beside("subtract", b, a, swapped(std::minus()));
}

BlksprsTensor operator*(const Operand& a, const BlksprsTensor& b) {
  return beside("multiply", b, a, swapped(std::multiplies()));
}

BlksprsTensor operator/(const Operand& a, const BlksprsTensor& b) {
  return beside("divide", b, a, swapped(std::divides()));
}

BlksprsTensor broadcast_add(const Tensor& per_row, const Tensor& per_col, const Layout& layout) {
  return outer("broadcast_add", per_row, per_col, layout, std::plus());
}

BlksprsTensor broadcast_sub(const Tensor& per_row, const Tensor& per_col, const Layout& layout) {
  return outer("broadcast_sub", per_row, per_col, layout, std::minus());
}

Tensor sum(const BlksprsTensor& x) { return sum(stored("sum", x)); }

}  // namespace blksprs
