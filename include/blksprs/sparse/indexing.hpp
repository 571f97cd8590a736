#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_indexing Sparse ops: gather and scatter
/// These ops read and write elements at given indices. The indices are sparse tensors of i32 or i64
/// that hold coordinates of elements. Each stored position p of the indices addresses one element.
/// In the forms that take `dim`, that is p with its coordinate along `dim` replaced by `index[p]`.
/// In the `_mdi` (multi-dimensional index) forms it is `(batch[p], row[p], col[p])`, with all batch
/// axes counted as one.
///
/// An index out of range throws an Error. That check waits for the GPU, and NoValidation skips it.
/// @{

/// Reads the element of `source` that each index addresses. The result has the indices' layout, and
/// an element of an absent block reads as zero.
BlksprsTensor gather(const BlksprsTensor& source, int dim, const BlksprsTensor& index);
/// Works like `gather`, with an index for each of the three coordinates.
BlksprsTensor gather_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                         const BlksprsTensor& row, const BlksprsTensor& col);

/// Adds each element of `source` at the place that its index addresses, starting from zeros on the
/// layout `target`. The source and the indices must have the same layout. What lands in an absent
/// block is dropped.
BlksprsTensor scatter_reduce(const BlksprsTensor& source, int dim, const BlksprsTensor& index,
                             const Layout& target);
/// Works like `scatter_reduce`, with an index for each of the three coordinates.
BlksprsTensor scatter_reduce_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                                 const BlksprsTensor& row, const BlksprsTensor& col,
                                 const Layout& target);

/// Works like `scatter_reduce`, but assigns instead of adding. Where several elements land in one
/// place, the last in storage order wins and gets the gradient.
BlksprsTensor scatter(const BlksprsTensor& source, int dim, const BlksprsTensor& index,
                      const Layout& target);
/// Works like `scatter`, with an index for each of the three coordinates.
BlksprsTensor scatter_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                          const BlksprsTensor& row, const BlksprsTensor& col, const Layout& target);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
