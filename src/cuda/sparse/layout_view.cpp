#include "cuda/sparse/layout_view.cuh"

#include "core/layout/layout_impl.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

LayoutView::LayoutView(const Context& context, const Layout& layout, bool transposed) {
  const auto& impl = impl_of(layout);
  const BlockIndex index = block_index(layout, context.device(), transposed);
  offsets = context.use<int64_t>(index.offsets);
  batches = context.use<int32_t>(index.batches);
  block_rows = context.use<int32_t>(index.rows);
  block_cols = context.use<int32_t>(index.columns);
  positions = context.use<int32_t>(index.positions);
  rows_per_batch = transposed ? impl.block_cols : impl.block_rows;
  rows = transposed ? impl.cols() : impl.rows();
  cols = transposed ? impl.rows() : impl.cols();
  log_size = log2_of(impl.block_size);
}

}  // namespace blksprs::cuda
