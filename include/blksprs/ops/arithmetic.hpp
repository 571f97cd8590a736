#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Elementwise ops of two operands, which broadcast. Either may be a number. Tensors of different
// types promote (f16 with bf16 gives f32); a number never changes the type.
namespace blksprs {

/// Sums, differences and products; integers wrap.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Division and powers need a floating tensor.
Tensor operator/(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);

/// The larger or smaller of each pair. NaN propagates, and a tie shares the gradient.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
/// x limited to [low, high]. At a bound the gradient passes.
Tensor clamp(const Tensor& x, double low, double high);

// In place. These are never recorded, so outside NoGrad they throw on a tensor in a graph.
Tensor& operator+=(Tensor& target, const Operand& other);
Tensor& operator-=(Tensor& target, const Operand& other);
Tensor& operator*=(Tensor& target, const Operand& other);
Tensor& operator/=(Tensor& target, const Operand& other);
// The same on a temporary view, as in `x[0] += 1`.
inline Tensor operator+=(Tensor&& target, const Operand& other) { return target += other; }
inline Tensor operator-=(Tensor&& target, const Operand& other) { return target -= other; }
inline Tensor operator*=(Tensor&& target, const Operand& other) { return target *= other; }
inline Tensor operator/=(Tensor&& target, const Operand& other) { return target /= other; }

}  // namespace blksprs

#pragma GCC visibility pop
