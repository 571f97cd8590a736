#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_rearranging Sparse ops: rearranging
/// These ops move the elements of a sparse tensor of any type. If you give a `target` layout, the
/// result has exactly that layout: elements outside it are dropped, and places that nothing fills
/// are zero.
///
/// `repeat_interleave`, `split` and `merge` act on the last batch axis. A tensor without batch axes
/// counts as a batch of 1.
/// @{

/// Swaps the last two axes.
BlksprsTensor transpose(const BlksprsTensor& x);

/// Stores the same elements in blocks of another size, on the layout from `Layout::adaption`.
BlksprsTensor adapt_layout(const BlksprsTensor& x, int block_size);
/// Stores the same elements on another layout, of any block size.
BlksprsTensor adapt_layout(const BlksprsTensor& x, const Layout& target);

/// Repeats the whole of x, `counts[n]` times along axis n. More counts than axes add leading axes.
BlksprsTensor repeat(const BlksprsTensor& x, const Shape& counts);
/// Works like `repeat`, with the result on the layout `target`.
BlksprsTensor repeat(const BlksprsTensor& x, const Shape& counts, const Layout& target);

/// Repeats each batch entry `count` times in a row.
BlksprsTensor repeat_interleave(const BlksprsTensor& x, int64_t count);
/// Works like `repeat_interleave`, with the result on the layout `target`.
BlksprsTensor repeat_interleave(const BlksprsTensor& x, int64_t count, const Layout& target);
/// Cuts the columns (`dim` -1) or rows (`dim` -2) into equal parts, which become batch entries.
/// Part p of entry n becomes entry n × parts + p.
BlksprsTensor split(const BlksprsTensor& x, int64_t parts, int dim = -1);
/// Undoes `split`, by joining each run of `parts` batch entries along `dim`.
BlksprsTensor merge(const BlksprsTensor& x, int64_t parts, int dim = -1);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
