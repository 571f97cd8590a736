#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Ops that make or take boolean tensors. Operands broadcast.
namespace blksprs {

/// Element by element; with a NaN, only != holds.
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
/// True where x is NaN.
Tensor isnan(const Tensor& x);

/// And, or and not of boolean tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator~(const Tensor& x);

/// `a` where the boolean `condition` holds, else `b`. Two numbers give f32.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
/// x, with `value` where the boolean `mask` holds.
Tensor masked_fill(const Tensor& x, const Tensor& mask, double value);

}  // namespace blksprs

#pragma GCC visibility pop
