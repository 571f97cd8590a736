#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_elementwise Sparse ops: elementwise
/// These ops act on the stored entries alone, so absent blocks stay absent, even under `exp`. Where
/// one operand is a number or a dense tensor, it broadcasts to the sparse operand's shape, and the
/// result has the sparse operand's layout.
/// @{

/// Negates each stored entry.
BlksprsTensor operator-(const BlksprsTensor& x);
/// The absolute value of each stored entry.
BlksprsTensor abs(const BlksprsTensor& x);
/// The exponential of each stored entry.
BlksprsTensor exp(const BlksprsTensor& x);
/// The natural logarithm of each stored entry.
BlksprsTensor log(const BlksprsTensor& x);
/// The square root of each stored entry.
BlksprsTensor sqrt(const BlksprsTensor& x);
/// The reciprocal square root of each stored entry.
BlksprsTensor rsqrt(const BlksprsTensor& x);
/// The sine of each stored entry.
BlksprsTensor sin(const BlksprsTensor& x);
/// The cosine of each stored entry.
BlksprsTensor cos(const BlksprsTensor& x);
/// The hyperbolic tangent of each stored entry.
BlksprsTensor tanh(const BlksprsTensor& x);
/// The logistic function of each stored entry.
BlksprsTensor sigmoid(const BlksprsTensor& x);
/// Replaces negative stored entries with zero.
BlksprsTensor relu(const BlksprsTensor& x);
/// The exact GELU of each stored entry.
BlksprsTensor gelu(const BlksprsTensor& x);
/// The tanh approximation of GELU, for each stored entry.
BlksprsTensor gelu_tanh(const BlksprsTensor& x);
/// The SiLU activation, x sigmoid(x), of each stored entry.
BlksprsTensor silu(const BlksprsTensor& x);
/// The dense `erf` of each stored entry.
template <class = detail::Yields>
BlksprsTensor erf(const BlksprsTensor& x);
/// The dense `log1p` of each stored entry.
template <class = detail::Yields>
BlksprsTensor log1p(const BlksprsTensor& x);
/// The dense `expm1` of each stored entry.
template <class = detail::Yields>
BlksprsTensor expm1(const BlksprsTensor& x);
/// The dense `softplus` of each stored entry.
template <class = detail::Yields>
BlksprsTensor softplus(const BlksprsTensor& x);
/// The dense `floor` of each stored entry.
template <class = detail::Yields>
BlksprsTensor floor(const BlksprsTensor& x);
/// The dense `ceil` of each stored entry.
template <class = detail::Yields>
BlksprsTensor ceil(const BlksprsTensor& x);
/// The dense `round` of each stored entry.
template <class = detail::Yields>
BlksprsTensor round(const BlksprsTensor& x);
/// Raises each stored entry to a power.
BlksprsTensor pow(const BlksprsTensor& x, double exponent);
/// Limits each stored entry to the range from `low` to `high`.
BlksprsTensor clamp(const BlksprsTensor& x, double low, double high);
/// Applies the dense `dropout` to the stored entries.
BlksprsTensor dropout(const BlksprsTensor& x, double probability, bool training = true);

/// Adds two sparse tensors. The result has the blocks of either, and batch axes broadcast.
BlksprsTensor operator+(const BlksprsTensor& a, const BlksprsTensor& b);
/// Subtracts two sparse tensors. The result has the blocks of either, and batch axes broadcast.
BlksprsTensor operator-(const BlksprsTensor& a, const BlksprsTensor& b);
/// Multiplies two sparse tensors element by element. The result has the blocks that both have.
BlksprsTensor operator*(const BlksprsTensor& a, const BlksprsTensor& b);

/// Adds a number or a dense tensor to the stored entries.
BlksprsTensor operator+(const BlksprsTensor& a, const Operand& b);
/// Subtracts a number or a dense tensor from the stored entries.
BlksprsTensor operator-(const BlksprsTensor& a, const Operand& b);
/// Multiplies the stored entries by a number or a dense tensor.
BlksprsTensor operator*(const BlksprsTensor& a, const Operand& b);
/// Divides the stored entries by a number or a dense tensor.
BlksprsTensor operator/(const BlksprsTensor& a, const Operand& b);
/// Adds the stored entries to a number or a dense tensor.
BlksprsTensor operator+(const Operand& a, const BlksprsTensor& b);
/// Subtracts the stored entries from a number or a dense tensor.
BlksprsTensor operator-(const Operand& a, const BlksprsTensor& b);
/// Multiplies a number or a dense tensor by the stored entries.
BlksprsTensor operator*(const Operand& a, const BlksprsTensor& b);
/// Divides a number or a dense tensor by the stored entries.
BlksprsTensor operator/(const Operand& a, const BlksprsTensor& b);

/// Fills the layout's blocks with `per_row[batch..., i] + per_col[batch..., j]`.
BlksprsTensor broadcast_add(const Tensor& per_row, const Tensor& per_col, const Layout& layout);
/// Fills the layout's blocks with `per_row[batch..., i] - per_col[batch..., j]`.
BlksprsTensor broadcast_sub(const Tensor& per_row, const Tensor& per_col, const Layout& layout);

/// The sum of the stored entries.
Tensor sum(const BlksprsTensor& x);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
