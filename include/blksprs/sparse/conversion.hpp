#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_conversion Sparse ops: conversion
/// These ops convert between dense and block-sparse tensors.
/// @{

/// Keeps the blocks of `dense` that `layout` has, and discards the rest. If the layout has no batch
/// axes, or one of extent 1, the same blocks are kept in every batch entry.
BlksprsTensor to_sparse(const Tensor& dense, const Layout& layout);
/// Makes the dense tensor, with `fill` in the absent blocks.
Tensor to_dense(const BlksprsTensor& sparse, double fill = 0);

/// Works like `to_sparse`, but throws unless every block row is either full or empty.
BlksprsTensor to_sparse_row_striped(const Tensor& dense, const Layout& layout);
/// Works like `to_dense`, but throws unless every block row is either full or empty.
Tensor to_dense_row_striped(const BlksprsTensor& sparse, double fill = 0);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
