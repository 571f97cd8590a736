// A plain number beside a tensor, in an elementwise op.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/tensor/checks.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs {

/// Throws if x is a number that an integer `dtype` cannot hold.
inline void check_number(std::string_view op, const Operand& x, DType dtype) {
  if (x.integer() && dtype == DType::i64) return;
  check_representable(op, x.number(), dtype);
}

/// x, but a number is rounded as storing it in f16 or bf16 would. Kernels compare those in f32,
/// where an element that was set to 0.1 would not equal 0.1.
inline Operand as_stored(const Operand& x, DType dtype) {
  if (!x.is_number() || !is_half(dtype) || x.number() == 0 || !std::isfinite(x.number())) return x;
  const TypeTraits& type = traits_of(dtype);
  const auto number = static_cast<float>(x.number());
  const int exponent = std::clamp(std::ilogb(number), type.min_exponent - 1, type.max_exponent - 1);
  const double step = std::ldexp(1.0, exponent + 1 - type.digits);
  const double rounded = std::nearbyint(number / step) * step;
  return std::abs(rounded) < std::ldexp(1.0, type.max_exponent) ? rounded : rounded * INFINITY;
}

}  // namespace blksprs
