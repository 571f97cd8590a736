#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

// Products that skip absent blocks. Batch axes broadcast. Sparse operands and the result's layout
// share a block size, and the operands a floating type, unless Autocast gives them one.
namespace blksprs {

/// On `Layout::product`.
BlksprsTensor matmul(const BlksprsTensor& a, const BlksprsTensor& b);
Tensor matmul(const BlksprsTensor& a, const Tensor& b);
Tensor matmul(const Tensor& a, const BlksprsTensor& b);
/// Only the blocks of `out`. Each operand is a Tensor or a BlksprsTensor.
BlksprsTensor matmul(const AnyTensor& a, const AnyTensor& b, const Layout& out);

/// x weightᵀ + bias, for a dense `weight` [out, in]. Without a bias, block rows that have a block
/// become full and the others stay absent; with one, every block is present.
BlksprsTensor linear(const BlksprsTensor& x, const Tensor& weight, const Tensor& bias = {});
/// The same for a dense x [..., in] and a sparse weight.
Tensor linear(const Tensor& x, const BlksprsTensor& weight, const Tensor& bias = {});

}  // namespace blksprs

#pragma GCC visibility pop
