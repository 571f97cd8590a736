#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

// Ops that move the elements of a sparse tensor of any type. A result that is asked for on a layout
// has exactly that layout: what it lacks is dropped, and what nothing fills is zero.
namespace blksprs {

/// Swaps the last two axes.
BlksprsTensor transpose(const BlksprsTensor& x);

/// The same elements in blocks of another size, on `Layout::adaption`.
BlksprsTensor adapt_layout(const BlksprsTensor& x, int block_size);
/// The same elements on another layout, of any block size.
BlksprsTensor adapt_layout(const BlksprsTensor& x, const Layout& target);

/// Tiles x, `counts[n]` times along axis n. Counts beyond x's axes add leading ones.
BlksprsTensor repeat(const BlksprsTensor& x, const Shape& counts);
BlksprsTensor repeat(const BlksprsTensor& x, const Shape& counts, const Layout& target);

// These three act on the last batch axis; a tensor without one counts as a batch of 1.

/// Each batch entry `count` times in a row.
BlksprsTensor repeat_interleave(const BlksprsTensor& x, int64_t count);
BlksprsTensor repeat_interleave(const BlksprsTensor& x, int64_t count, const Layout& target);
/// Cuts the columns (`dim` -1) or rows (-2) into equal parts: entry n gives n * parts + part.
BlksprsTensor split(const BlksprsTensor& x, int64_t parts, int dim = -1);
/// The inverse of `split`.
BlksprsTensor merge(const BlksprsTensor& x, int64_t parts, int dim = -1);

}  // namespace blksprs

#pragma GCC visibility pop
