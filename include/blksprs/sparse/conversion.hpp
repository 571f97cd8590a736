#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// The blocks of `dense` that `layout` has; the rest is discarded. Batch axes that the layout
/// lacks, or has with extent 1, serve every batch entry.
BlksprsTensor to_sparse(const Tensor& dense, const Layout& layout);
/// The dense tensor, with `fill` in the absent blocks.
Tensor to_dense(const BlksprsTensor& sparse, double fill = 0);

/// The same two, for callers that rely on `Layout::is_row_striped`: any other layout is an Error.
BlksprsTensor to_sparse_row_striped(const Tensor& dense, const Layout& layout);
Tensor to_dense_row_striped(const BlksprsTensor& sparse, double fill = 0);

}  // namespace blksprs

#pragma GCC visibility pop
