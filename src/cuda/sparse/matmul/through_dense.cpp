// A sparse product by way of the dense one, for layouts whose blocks are too many or too small.
#include "core/kernels/dense/matmul.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/sparse/matmul/ways.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<ProductView, bool, int, int> kMend("cuda/sparse/matmul/through_dense.cuh",
                                                    "sparse_matmul_mend",
                                                    [](int) { return every({wide_floats()}); });
const Listed kListed{&kMend};

double dense_teraflops(const SparseProduct& product) {
  return is_half(product.a.data.dtype()) ? 720 : takes_tf32(product) ? 380 : 50;
}

/// Whether one batched product can take both factors.
bool has_even_batches(const SparseProduct& product) {
  return std::ranges::all_of(std::array{matrix_count(product.a), matrix_count(product.b)},
                             [&](int64_t own) { return own == 1 || own == product.batch_count; });
}

Tensor dense_factor(const Factor& factor) {
  if (!factor.layout.defined()) return factor.data;
  const Tensor dense = block_kernels().to_dense(factor.data, factor.layout, 0);
  return factor.transposed ? transposed_view(dense, 1, 2) : dense;
}

Tensor product_with_zeros(const Context& context, const SparseProduct& product) {
  const Tensor a = dense_factor(product.a);
  const Tensor b = transposed_view(dense_factor(product.b), 1, 2);
  if (has_even_batches(product)) {
    const auto repeated = [&](const Tensor& x) {
      return strided_view(x, {product.batch_count, x.size(1), x.size(2)},
                          {x.size(0) == 1 ? 0 : x.strides()[0], x.strides()[1], x.strides()[2]});
    };
    const auto alone = [](const Tensor& x) { return reshaped(x, {x.size(1), x.size(2)}); };
    return product.batch_count > 1 ? matmul_kernels().multiply(repeated(a), repeated(b), {})
                                   : reshaped(matmul_kernels().multiply(alone(a), alone(b), {}),
                                              {1, product.rows, product.cols});
  }
  Tensor c = context.allocate({product.batch_count, product.rows, product.cols}, a.dtype());
  for (int64_t n = 0; n < product.batch_count; ++n) {
    copy_into(slice_view(c, 0, n, 1),
              matmul_kernels().multiply(slice_view(a, 0, product.a.batch(n), 1),
                                        slice_view(b, 0, product.b.batch(n), 1), {}));
  }
  return c;
}

void mend(const Context& context, SparseProduct product, const Tensor& c) {
  product.out = {};
  const auto lines = [&](bool takes_rows, int first, int64_t end) {
    if (first == end) return;
    launch(context, kMend(compute_type(c.dtype())),
           early({product.batch_count * (end - first), 64}), ProductView(context, product, c),
           takes_rows, first, static_cast<int>(end - first));
  };
  // If the rows follow, the first column tells of them, and is mended with them.
  if (product.a.layout.defined()) lines(false, product.b.layout.defined() ? 1 : 0, product.cols);
  if (product.b.layout.defined()) lines(true, 0, product.rows);
}

Tensor multiply_through_dense(const Context& context, const SparseProduct& product) {
  Tensor c = product_with_zeros(context, product);
  mend(context, product, c);
  return product.out.defined() ? block_kernels().to_sparse(c, product.out) : c;
}

}  // namespace

Way through_dense(const Context& context, const SparseProduct& product) {
  const DType dtype = product.a.data.dtype();
  double copied = 0;
  for (const Layout& layout : {product.a.layout, product.b.layout, product.out}) {
    if (layout.defined())
      copied += static_cast<double>(layout.shape().numel()) * element_size(dtype);
  }
  if (!has_room_for_copies(context, copied)) return {};
  const double launches =
      3 + (has_even_batches(product) ? 0 : 2 * static_cast<double>(product.batch_count));
  return {dense_megaflops(product) / dense_teraflops(product) +
              2 * copied / kMemoryBytesPerMicrosecond + launches * kLaunchMicroseconds,
          multiply_through_dense};
}

}  // namespace blksprs::cuda
