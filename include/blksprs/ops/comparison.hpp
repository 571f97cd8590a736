#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup comparison Dense ops: comparisons
/// These ops make or take boolean tensors. They work element by element, and their operands
/// broadcast. Every comparison with a NaN is false, except `!=`.
/// @{

/// True where `a` equals `b`.
Tensor operator==(const Operand& a, const Operand& b);
/// True where `a` differs from `b`.
Tensor operator!=(const Operand& a, const Operand& b);
/// True where `a` is less than `b`.
Tensor operator<(const Operand& a, const Operand& b);
/// True where `a` is at most `b`.
Tensor operator<=(const Operand& a, const Operand& b);
/// True where `a` is greater than `b`.
Tensor operator>(const Operand& a, const Operand& b);
/// True where `a` is at least `b`.
Tensor operator>=(const Operand& a, const Operand& b);
/// True where x is NaN.
Tensor isnan(const Tensor& x);

/// True where both boolean tensors are true.
Tensor operator&(const Tensor& a, const Tensor& b);
/// True where either boolean tensor is true.
Tensor operator|(const Tensor& a, const Tensor& b);
/// True where the boolean x is false.
Tensor operator~(const Tensor& x);

/// Takes `a` where the boolean `condition` is true, and `b` elsewhere. Two numbers give f32.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
/// Returns x with `value` wherever the boolean `mask` is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, double value);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
