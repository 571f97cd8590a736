#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_products Sparse ops: matrix products
/// These products skip absent blocks, and their batch axes broadcast. Sparse operands and the
/// result's layout must have the same block size. The operands must have the same floating type,
/// unless Autocast casts them to one.
/// @{

/// Multiplies two sparse matrices. The result has the blocks of `Layout::product`.
BlksprsTensor matmul(const BlksprsTensor& a, const BlksprsTensor& b);
/// Multiplies a sparse matrix by a dense one, which gives a dense result.
Tensor matmul(const BlksprsTensor& a, const Tensor& b);
/// Multiplies a dense matrix by a sparse one, which gives a dense result.
Tensor matmul(const Tensor& a, const BlksprsTensor& b);
/// Computes only the blocks of a product that `out` has. Each operand may be dense or sparse.
BlksprsTensor matmul(const AnyTensor& a, const AnyTensor& b, const Layout& out);

/// Computes x weightᵀ + bias for a sparse x and a dense `weight`, [out, in]. Without a bias, block
/// rows that have a block become full, and the others stay empty. With a bias, every block is
/// present.
BlksprsTensor linear(const BlksprsTensor& x, const Tensor& weight, const Tensor& bias = {});
/// Computes x weightᵀ + bias for a dense x, [..., in], and a sparse `weight`, [out, in].
Tensor linear(const Tensor& x, const BlksprsTensor& weight, const Tensor& bias = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
