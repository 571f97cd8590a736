#include "cuda/sparse/matmul/through_dense.hpp"

#include <limits>

#include "core/kernels/dense/matmul.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<ProductView, bool, int, int, Floats, Floats, Floats> kMend(
    "cuda/sparse/matmul/through_dense.cuh", "sparse_matmul_mend",
    [](int) { return every({wide_floats()}); });
const Listed kListed{&kMend};

double dense_megaflops(const SparseProduct& product) {
  return 2e-6 * static_cast<double>(product.batch_count * product.rows) *
         static_cast<double>(product.cols * product.depth);
}

/// Of the block kernels, on present blocks.
double sparse_teraflops(DType dtype, int block_size) {
  if (block_size < 16) return 0.125 * block_size;
  const int step = std::min(log2_of(block_size) - 4, 3);
  if (is_half(dtype)) return std::array{125, 250, 450, 600}.at(step);
  return std::array{8, 14, 20, 20}.at(step) * (dtype == DType::f64 ? 0.6 : 1);
}

double dense_teraflops(DType dtype) {
  return is_half(dtype) ? 720 : dtype == DType::f32 && tf32_enabled() ? 380 : 50;
}

int64_t matrices_of(const Factor& factor) {
  if (!factor.layout.defined()) return factor.data.size(0);
  const Shape& shape = factor.layout.shape();
  return shape.numel() / shape[shape.size() - 2] / shape.back();
}

/// Whether one batched product can take both factors.
bool has_even_batches(const SparseProduct& product) {
  return std::ranges::all_of(std::array{matrices_of(product.a), matrices_of(product.b)},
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
           takes_rows, first, static_cast<int>(end - first), {context, product.a.data},
           {context, product.b.data}, {context, c});
  };
  // If the rows follow, the first column tells of them, and is mended with them.
  if (product.a.layout.defined()) lines(false, product.b.layout.defined() ? 1 : 0, product.cols);
  if (product.b.layout.defined()) lines(true, 0, product.rows);
}

}  // namespace

double microseconds_by_blocks(const SparseProduct& product) {
  const auto share = [](const Layout& layout) { return layout.defined() ? layout.density() : 1; };
  const double a = share(product.a.layout);
  const double b = share(product.b.layout);
  // Two sparse factors cost a search for the blocks that meet, even where few do.
  const bool searches = product.a.layout.defined() && product.b.layout.defined();
  return dense_megaflops(product) * share(product.out) *
         (searches ? 1.5 * a * b + std::min(a, b) / product.block_size : a * b) /
         sparse_teraflops(product.a.data.dtype(), product.block_size);
}

double microseconds_through_dense(const Context& context, const SparseProduct& product) {
  const DType dtype = product.a.data.dtype();
  double copied = 0;
  for (const Layout& layout : {product.a.layout, product.b.layout, product.out}) {
    if (layout.defined())
      copied += static_cast<double>(layout.shape().numel()) * element_size(dtype);
  }
  if (copied > static_cast<double>(context.total_memory()) / 8)
    return std::numeric_limits<double>::infinity();
  const double launches =
      3 + (has_even_batches(product) ? 0 : 2 * static_cast<double>(product.batch_count));
  return dense_megaflops(product) / dense_teraflops(dtype) +
         2 * copied / kMemoryBytesPerMicrosecond + 3 * launches;
}

Tensor multiply_through_dense(const Context& context, const SparseProduct& product) {
  Tensor c = product_with_zeros(context, product);
  mend(context, product, c);
  return product.out.defined() ? block_kernels().to_sparse(c, product.out) : c;
}

}  // namespace blksprs::cuda
