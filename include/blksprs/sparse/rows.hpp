#pragma once

#include <functional>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_rows Sparse ops: rows
/// These ops work along each row of a sparse tensor.
/// @{

/// Sums each row's stored entries into a dense [batch..., rows, 1]. An empty row gives 0.
Tensor row_wise_sum(const BlksprsTensor& x);
/// Finds each row's largest stored entry, as a dense [batch..., rows, 1]. An empty row gives -∞.
/// NaN propagates, and ties share the gradient.
Tensor row_wise_max(const BlksprsTensor& x);
/// Adds each row's number in `column`, [batch..., rows, 1], to the row's stored entries.
BlksprsTensor row_wise_add(const BlksprsTensor& x, const Tensor& column);
/// Subtracts each row's number in `column`, [batch..., rows, 1], from the row's stored entries.
BlksprsTensor row_wise_sub(const BlksprsTensor& x, const Tensor& column);

/// Takes the softmax of each row over its stored entries. A row of -∞ gives zeros and zero
/// gradients.
BlksprsTensor softmax(const BlksprsTensor& x);
/// Takes the softmax over the stored entries that the pattern shows. The others become zero.
BlksprsTensor softmax(const BlksprsTensor& x, const Pattern& pattern);

/// Computes the dense `layer_norm` in x's blocks. The statistics count absent blocks as zeros.
BlksprsTensor layer_norm(const BlksprsTensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                         double eps = 1e-5);
/// Computes the dense `rms_norm` in x's blocks. The statistics count absent blocks as zeros.
BlksprsTensor rms_norm(const BlksprsTensor& x, const Tensor& weight = {}, double eps = 1e-5);

/// Applies a dense function to the rows of x. The rows of the non-empty block rows are stacked into
/// a dense [1, rows, cols], `f` must return that shape, and x's blocks are taken from its result.
BlksprsTensor apply_row_wise(const BlksprsTensor& x, const std::function<Tensor(const Tensor&)>& f);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
