#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// Block compressed sparse rows, as SciPy, PyTorch and cuSPARSE hold them. With batch axes, which
/// only PyTorch has, every matrix has the same number of blocks.
struct BsrArrays {
  /// i32 or i64, [batch..., block rows + 1]: where each row's blocks start.
  Tensor row_offsets{};
  /// i32 or i64, [batch..., blocks]: each block's column in the grid.
  Tensor columns{};
  /// [batch..., blocks, block size, block size]. Blocks in column-major order are a transposed
  /// view.
  Tensor values{};
};

/// Shares the values' memory, as the constructor of BlksprsTensor does, unless a row's columns are
/// out of order or repeat: repeats are summed. Indices count from the first offset, 0 or 1, and are
/// read on the host. Gradients flow to the values.
BlksprsTensor from_bsr(const BsrArrays& arrays, const Shape& shape);
/// The layout alone; it ignores the values.
Layout layout_from_bsr(const BsrArrays& arrays, const Shape& shape, int block_size);

/// The values are a view of x's, and the indices count from 0, on x's device.
BsrArrays to_bsr(const BlksprsTensor& x, DType index_type = DType::i32);
/// The indices alone.
BsrArrays to_bsr(const Layout& layout, Options indices = {.dtype = DType::i32});

}  // namespace blksprs

#pragma GCC visibility pop
