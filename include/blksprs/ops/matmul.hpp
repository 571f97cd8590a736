#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// The operands of a product have one floating type, or are cast to one by Autocast.
namespace blksprs {

/// [batch..., m, k] times [batch..., k, n]. Batch axes broadcast; a vector is a row on the left and
/// a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);
/// x weightᵀ + bias, with `weight` [out, in] and an optional `bias` [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace blksprs

#pragma GCC visibility pop
