#pragma once

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup bsr Sharing memory: BSR arrays
/// BSR (block compressed sparse rows) is the format in which SciPy, PyTorch and cuSPARSE hold
/// block-sparse matrices.
/// @{

/// The three arrays of a BSR matrix. With batch axes, which only PyTorch has, every matrix has the
/// same number of blocks.
struct BsrArrays {
  /// Where each block row's blocks start, in i32 or i64, [batch..., block rows + 1].
  Tensor row_offsets{};
  /// Each block's column in the grid, in i32 or i64, [batch..., blocks].
  Tensor columns{};
  /// The blocks, [batch..., blocks, block size, block size]. For blocks in column-major order, give
  /// a transposed view.
  Tensor values{};
};

/// Makes a sparse tensor from BSR arrays, with gradients flowing to the values. It shares their
/// memory as the constructor of BlksprsTensor does, unless a row's columns are out of order or
/// repeat. Repeated blocks are summed. The indices are read on the host, and count from the first
/// offset, which is 0 or 1.
BlksprsTensor from_bsr(const BsrArrays& arrays, const Shape& shape);
/// Makes only the layout of BSR arrays, and ignores their values.
Layout layout_from_bsr(const BsrArrays& arrays, const Shape& shape, int block_size);

/// Returns x as BSR arrays on its device. The values are a view of x's, and the indices count from
/// 0. SciPy and PyTorch take only whole blocks, so give them x's shape rounded up to the block
/// size. The added rows and columns are zero.
BsrArrays to_bsr(const BlksprsTensor& x, DType index_type = DType::i32);
/// Returns only the two index arrays of a layout.
BsrArrays to_bsr(const Layout& layout, Options indices = {.dtype = DType::i32});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
