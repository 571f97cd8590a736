// What the sparse op families share.
#pragma once

#include "autograd/node.hpp"
#include "autograd/retracing.hpp"
#include "core/layout/layout_impl.hpp"
#include "ops/support.hpp"

namespace blksprs {

using SparseGradients = std::vector<BlksprsTensor>;

/// A sparse result with the values of `kernel()`, which are like `operand`. See retracing.hpp.
template <class Kernel>
BlksprsTensor computed_on(const Layout& layout, const Tensor& operand, Kernel kernel) {
  return sparse_over(layout, unless_spared(values_shape(layout), operand.options(), kernel));
}

/// x on `target`, to whose batch axes x's broadcast.
BlksprsTensor onto(std::string_view op, const BlksprsTensor& x, const Layout& target);
/// The adjoint: x on `target`, summed over the batch axes along which that broadcasts to x's.
BlksprsTensor folded_onto(const BlksprsTensor& x, const Layout& target);
/// x summed to `shape`, on the blocks that it reaches.
BlksprsTensor folded_to(const BlksprsTensor& x, const Shape& shape);

/// `dense`, broadcast to the layout's shape, in the layout's blocks.
BlksprsTensor spread(std::string_view op, const Tensor& dense, const Layout& layout);

/// The sum of each row, [batch..., rows, 1], in the compute type and unrecorded.
Tensor row_sums(const BlksprsTensor& x);

/// [batch, rows, cols], with the batch axes merged.
inline Tensor with_one_batch_axis(const Tensor& dense) {
  return reshaped(dense, {leading(dense.shape(), 2).numel(), dense.size(-2), dense.size(-1)});
}

}  // namespace blksprs
