#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup products Dense ops: matrix products
/// These ops multiply matrices, or batches of them. The operands must have the same floating type,
/// unless Autocast casts them to one.
/// @{

/// Multiplies [batch..., m, k] by [batch..., k, n]. Batch axes broadcast. A vector counts as a row
/// on the left and as a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);
/// Computes x weightᵀ + bias, where `weight` is [out, in] and the optional `bias` is [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
