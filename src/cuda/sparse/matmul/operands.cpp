#include "cuda/sparse/matmul/operands.hpp"

#include "core/layout/layout_impl.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {

int64_t matrix_count(const Factor& factor) {
  return factor.layout.defined() ? impl_of(factor.layout).batch_count : factor.data.size(0);
}

int64_t longest_row_of(const Factor& factor) {
  const auto& layout = impl_of(factor.layout);
  return factor.transposed ? layout.longest_column() : layout.longest_row();
}

Tensor allocate_result(const Context& context, const SparseProduct& product) {
  return context.allocate(product.out.defined()
                              ? values_shape(product.out)
                              : Shape{product.batch_count, product.rows, product.cols},
                          product.a.data.dtype());
}

Tensor with_aligned_matrices(const Context& context, SparseProduct product,
                             void (*fill)(const Context&, const SparseProduct&, const Tensor&)) {
  for (Factor* factor : {&product.a, &product.b}) {
    factor->data = !factor->layout.defined() && is_turned(*factor)
                       ? transposed_view(readable(transposed_view(factor->data, 1, 2)), 1, 2)
                       : readable(factor->data);
  }
  Tensor c = allocate_result(context, product);
  const Tensor written = writable(c);
  fill(context, product, written);
  write_back(c, written);
  return c;
}

}  // namespace blksprs::cuda
