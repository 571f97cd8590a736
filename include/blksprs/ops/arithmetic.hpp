#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup arithmetic Dense ops: arithmetic
/// These ops work element by element, and either operand may be a number. Shapes *broadcast*: an
/// axis that is missing or has extent 1 is repeated to match the other operand. Tensors of
/// different types promote to a common one, so f16 with bf16 gives f32. A number never changes the
/// type. Integers wrap around on overflow.
///
/// The in-place forms are never recorded for backward, so outside NoGrad they throw if either side
/// requires a gradient.
/// @{

/// Adds each pair of elements.
Tensor operator+(const Operand& a, const Operand& b);
/// Subtracts each element of `b` from that of `a`.
Tensor operator-(const Operand& a, const Operand& b);
/// Multiplies each pair of elements. For the matrix product, see `matmul`.
Tensor operator*(const Operand& a, const Operand& b);
/// Divides each element of `a` by that of `b`. It needs a floating tensor.
Tensor operator/(const Operand& a, const Operand& b);
/// Raises each element of `base` to a power. It needs a floating tensor.
Tensor pow(const Operand& base, const Operand& exponent);

/// The larger of each pair. NaN propagates, and a tie shares the gradient.
Tensor maximum(const Operand& a, const Operand& b);
/// The smaller of each pair. NaN propagates, and a tie shares the gradient.
Tensor minimum(const Operand& a, const Operand& b);
/// Limits each element to the range from `low` to `high`. An element exactly at a bound still gets
/// its gradient.
Tensor clamp(const Tensor& x, double low, double high);

/// Adds `other` to `target` in place.
Tensor& operator+=(Tensor& target, const Operand& other);
/// Subtracts `other` from `target` in place.
Tensor& operator-=(Tensor& target, const Operand& other);
/// Multiplies `target` by `other` in place.
Tensor& operator*=(Tensor& target, const Operand& other);
/// Divides `target` by `other` in place.
Tensor& operator/=(Tensor& target, const Operand& other);
/// Adds in place to a temporary view, as in `x[0] += 1`.
inline Tensor operator+=(Tensor&& target, const Operand& other) { return target += other; }
/// Subtracts in place from a temporary view, as in `x[0] -= 1`.
inline Tensor operator-=(Tensor&& target, const Operand& other) { return target -= other; }
/// Multiplies a temporary view in place, as in `x[0] *= 2`.
inline Tensor operator*=(Tensor&& target, const Operand& other) { return target *= other; }
/// Divides a temporary view in place, as in `x[0] /= 2`.
inline Tensor operator/=(Tensor&& target, const Operand& other) { return target /= other; }

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
