#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup unary Dense ops: functions of each element
/// These ops map each element on its own. All but negation and `abs` need a floating tensor.
/// @{

/// Negates each element.
Tensor operator-(const Tensor& x);
/// The absolute value of each element.
Tensor abs(const Tensor& x);
/// The exponential of each element.
Tensor exp(const Tensor& x);
/// The natural logarithm of each element.
Tensor log(const Tensor& x);
/// The square root of each element.
Tensor sqrt(const Tensor& x);
/// The reciprocal square root of each element, 1 / sqrt(x).
Tensor rsqrt(const Tensor& x);
/// The sine of each element, which is an angle in radians.
Tensor sin(const Tensor& x);
/// The cosine of each element, which is an angle in radians.
Tensor cos(const Tensor& x);
/// The hyperbolic tangent of each element.
Tensor tanh(const Tensor& x);
/// The logistic function of each element, 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// Replaces negative elements with zero.
Tensor relu(const Tensor& x);
/// The exact GELU activation, x Φ(x), where Φ is the standard normal distribution function.
Tensor gelu(const Tensor& x);
/// GELU in the tanh approximation that GPT-2 uses.
Tensor gelu_tanh(const Tensor& x);
/// The SiLU activation, x sigmoid(x).
Tensor silu(const Tensor& x);
/// The error function of each element.
template <class = detail::Yields>
Tensor erf(const Tensor& x);
/// log(1 + x) of each element, accurate for small x.
template <class = detail::Yields>
Tensor log1p(const Tensor& x);
/// exp(x) - 1 of each element, accurate for small x.
template <class = detail::Yields>
Tensor expm1(const Tensor& x);
/// log(1 + exp(x)) of each element, without overflow.
template <class = detail::Yields>
Tensor softplus(const Tensor& x);
/// Rounds each element down. The gradient is zero, as for the next two.
template <class = detail::Yields>
Tensor floor(const Tensor& x);
/// Rounds each element up.
template <class = detail::Yields>
Tensor ceil(const Tensor& x);
/// Rounds each element to the nearest whole number, and a tie to the even one.
template <class = detail::Yields>
Tensor round(const Tensor& x);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
