#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

// Elementwise ops act on the stored entries alone: absent blocks stay absent, even under `exp`.
namespace blksprs {

/// The dense functions of these names.
BlksprsTensor operator-(const BlksprsTensor& x);
BlksprsTensor abs(const BlksprsTensor& x);
BlksprsTensor exp(const BlksprsTensor& x);
BlksprsTensor log(const BlksprsTensor& x);
BlksprsTensor sqrt(const BlksprsTensor& x);
BlksprsTensor rsqrt(const BlksprsTensor& x);
BlksprsTensor sin(const BlksprsTensor& x);
BlksprsTensor cos(const BlksprsTensor& x);
BlksprsTensor tanh(const BlksprsTensor& x);
BlksprsTensor sigmoid(const BlksprsTensor& x);
BlksprsTensor relu(const BlksprsTensor& x);
BlksprsTensor gelu(const BlksprsTensor& x);
BlksprsTensor gelu_tanh(const BlksprsTensor& x);
BlksprsTensor silu(const BlksprsTensor& x);
BlksprsTensor pow(const BlksprsTensor& x, double exponent);
BlksprsTensor clamp(const BlksprsTensor& x, double low, double high);
BlksprsTensor dropout(const BlksprsTensor& x, double probability, bool training = true);

/// On the union of the layouts, whose batch axes broadcast.
BlksprsTensor operator+(const BlksprsTensor& a, const BlksprsTensor& b);
BlksprsTensor operator-(const BlksprsTensor& a, const BlksprsTensor& b);
/// On their intersection.
BlksprsTensor operator*(const BlksprsTensor& a, const BlksprsTensor& b);

/// A number, or a dense tensor that broadcasts to the sparse one's shape. The layout stays.
BlksprsTensor operator+(const BlksprsTensor& a, const Operand& b);
BlksprsTensor operator-(const BlksprsTensor& a, const Operand& b);
BlksprsTensor operator*(const BlksprsTensor& a, const Operand& b);
BlksprsTensor operator/(const BlksprsTensor& a, const Operand& b);
BlksprsTensor operator+(const Operand& a, const BlksprsTensor& b);
BlksprsTensor operator-(const Operand& a, const BlksprsTensor& b);
BlksprsTensor operator*(const Operand& a, const BlksprsTensor& b);
BlksprsTensor operator/(const Operand& a, const BlksprsTensor& b);

/// per_row[batch..., i] ± per_col[batch..., j] in the layout's blocks.
BlksprsTensor broadcast_add(const Tensor& per_row, const Tensor& per_col, const Layout& layout);
BlksprsTensor broadcast_sub(const Tensor& per_row, const Tensor& per_col, const Layout& layout);

/// The sum of the stored entries.
Tensor sum(const BlksprsTensor& x);

}  // namespace blksprs

#pragma GCC visibility pop
