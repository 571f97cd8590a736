#pragma once

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sparse_masks Sparse ops: masks
/// A mask is a boolean sparse tensor in which true hides a pair of a query and a key. These masks
/// store only the blocks that hide something.
/// @{

/// Marks the pairs that `pattern` hides within the blocks of `layout`.
BlksprsTensor hidden_mask(const Pattern& pattern, const Layout& layout,
                          Device device = Device::cpu());
/// Marks the hidden pairs in those blocks that the pattern shows only in part.
BlksprsTensor hidden_mask(const Pattern& pattern, int block_size, Device device = Device::cpu());

/// Marks the hidden pairs within the blocks of `Layout::causal`, on the device of `lengths`.
BlksprsTensor causal_mask(const Tensor& lengths, int block_size);
/// Marks the hidden pairs within the blocks of `Layout::window`, on the device of `lengths`.
BlksprsTensor window_mask(const Tensor& lengths, int64_t width, int block_size);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
