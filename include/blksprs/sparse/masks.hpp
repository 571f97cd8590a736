#pragma once

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

// Boolean sparse tensors in which true hides a pair. They store only the blocks that hide
// something.
namespace blksprs {

/// For the blocks of `layout`.
BlksprsTensor hidden_mask(const Pattern& pattern, const Layout& layout,
                          Device device = Device::cpu());
/// For the blocks of `pattern.layout(block_size)`: the partly visible ones.
BlksprsTensor hidden_mask(const Pattern& pattern, int block_size, Device device = Device::cpu());

/// For the blocks of `Layout::causal` and `Layout::window`, on the device of `lengths`.
BlksprsTensor causal_mask(const Tensor& lengths, int block_size);
BlksprsTensor window_mask(const Tensor& lengths, int64_t width, int block_size);

}  // namespace blksprs

#pragma GCC visibility pop
