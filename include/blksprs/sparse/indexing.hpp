#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

// Gather and scatter. Indices are sparse tensors of i32 or i64 that hold element coordinates.
// A stored position p addresses t(p): p with its coordinate along `dim` replaced by index[p], or,
// in the _mdi forms, (batch[p], row[p], col[p]) with the batch axes counted flattened.
// An index out of range is an Error; that check waits for the GPU, unless NoValidation is on.
namespace blksprs {

/// out[p] = source[t(p)], on the indices' layout. Absent blocks give zero.
BlksprsTensor gather(const BlksprsTensor& source, int dim, const BlksprsTensor& index);
BlksprsTensor gather_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                         const BlksprsTensor& row, const BlksprsTensor& col);

/// out[t(p)] += source[p], from zeros on `target`. The source and the indices share a layout.
/// What lands in an absent block is dropped.
BlksprsTensor scatter_reduce(const BlksprsTensor& source, int dim, const BlksprsTensor& index,
                             const Layout& target);
BlksprsTensor scatter_reduce_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                                 const BlksprsTensor& row, const BlksprsTensor& col,
                                 const Layout& target);

/// out[t(p)] = source[p]. Where several collide, the last in storage order wins, and gets the
/// gradient.
BlksprsTensor scatter(const BlksprsTensor& source, int dim, const BlksprsTensor& index,
                      const Layout& target);
BlksprsTensor scatter_mdi(const BlksprsTensor& source, const BlksprsTensor& batch,
                          const BlksprsTensor& row, const BlksprsTensor& col, const Layout& target);

}  // namespace blksprs

#pragma GCC visibility pop
