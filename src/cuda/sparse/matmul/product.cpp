#include "cuda/sparse/matmul/product.cuh"

#include "core/kernels/sparse/matmul.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

ProductMatrices::ProductMatrices(const Context& context, const Tensor& data, const Layout& blocks,
                                 bool transposed)
    : values(context, data),
      is_sparse(blocks.defined()),
      layout(is_sparse ? LayoutView(context, blocks, transposed) : LayoutView()),
      first_stride(data.strides()[0]),
      row_stride(data.strides()[transposed ? 2 : 1]),
      col_stride(data.strides()[transposed ? 1 : 2]),
      rows(static_cast<int>(data.size(1))),
      cols(static_cast<int>(data.size(2))) {}

ProductView::ProductView(const Context& context, const SparseProduct& product, const Tensor& out)
    : a(context, product.a.data, product.a.layout, product.a.transposed),
      b(context, product.b.data, product.b.layout, product.b.transposed),
      c(context, out, product.out, false),
      a_batch(product.a.batch),
      b_batch(product.b.batch),
      log_size(log2_of(product.block_size)),
      rows(static_cast<int>(product.rows)),
      cols(static_cast<int>(product.cols)),
      block_rows(ceil_div(rows, product.block_size)),
      block_cols(ceil_div(cols, product.block_size)),
      block_depth(ceil_div(product.depth, product.block_size)),
      block_count(c.is_sparse ? out.size(0) : product.batch_count * block_rows * block_cols) {}

}  // namespace blksprs::cuda
