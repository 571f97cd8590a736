// A plain number beside a tensor, in an elementwise op.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/checks.hpp"
#include "core/types.hpp"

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
  const bool is_f16 = dtype == DType::f16;
  const auto number = static_cast<float>(x.number());
  const int exponent = std::clamp(std::ilogb(number), is_f16 ? -14 : -126, 127);
  const float step = std::ldexp(1.0F, exponent - (is_f16 ? 10 : 7));
  const float rounded = std::nearbyint(number / step) * step;
  return is_f16 && std::abs(rounded) > 65504 ? rounded * INFINITY : rounded;
}

}  // namespace blksprs
