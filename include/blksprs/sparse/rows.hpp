#pragma once

#include <functional>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

// Ops along the rows of a sparse tensor.
namespace blksprs {

/// The sum of each row's stored entries, [batch..., rows, 1]; 0 for an empty row.
Tensor row_wise_sum(const BlksprsTensor& x);
/// Their maximum; -∞ for an empty row. NaN propagates, and ties share the gradient.
Tensor row_wise_max(const BlksprsTensor& x);
/// Adds or subtracts `column`, [batch..., rows, 1], in each row's stored entries.
BlksprsTensor row_wise_add(const BlksprsTensor& x, const Tensor& column);
BlksprsTensor row_wise_sub(const BlksprsTensor& x, const Tensor& column);

/// Normalises each row over its stored entries. A row of -∞ gives zeros and zero gradients.
BlksprsTensor softmax(const BlksprsTensor& x);
/// The same over the stored entries that the pattern shows; the others become zero.
BlksprsTensor softmax(const BlksprsTensor& x, const Pattern& pattern);

/// The dense norms in x's blocks. The statistics count the zeros of absent blocks.
BlksprsTensor layer_norm(const BlksprsTensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                         double eps = 1e-5);
BlksprsTensor rms_norm(const BlksprsTensor& x, const Tensor& weight = {}, double eps = 1e-5);

/// Stacks the rows of the non-empty block rows into a dense [1, rows, cols], applies `f`, which
/// keeps that shape, and takes x's blocks from the result.
BlksprsTensor apply_row_wise(const BlksprsTensor& x, const std::function<Tensor(const Tensor&)>& f);

}  // namespace blksprs

#pragma GCC visibility pop
