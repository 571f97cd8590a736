#include "cuda/sparse/matmul/half_products.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/layout/layout_impl.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/tile/aligned_rows.hpp"

namespace blksprs::cuda {
namespace {

using namespace hopper;

/// A dense factor's rows or its columns may be the aligned ones.
Tensor aligned_factor(const Factor& factor) {
  if (factor.layout.defined() || factor.data.strides()[1] != 1 || factor.data.strides()[2] == 1)
    return readable(factor.data);
  return transposed_view(readable(transposed_view(factor.data, 1, 2)), 1, 2);
}

/// Estimates for a product with one sparse matrix. Both kernels are bound by what L2 delivers.
class Estimates {
 public:
  Estimates(const Context& context, const SparseProduct& product)
      : product_(product),
        multiprocessors_(context.attribute(cudaDevAttrMultiProcessorCount)),
        side_(std::min(product.block_size, kMostNarrow)) {
    const bool turned = product.a.layout.defined();
    const Layout& layout = product.out.defined() ? product.out : narrow_factor(product).layout;
    const auto batches = static_cast<double>(product.batch_count);
    wide_extent_ = static_cast<double>(turned ? product.cols : product.rows);
    narrow_sides_ =
        batches * static_cast<double>(ceil_div(turned ? product.rows : product.cols, side_));
    gathered_ = static_cast<double>(layout.block_count()) * product.block_size *
                product.block_size / side_ * batches /
                static_cast<double>(impl_of(layout).batch_count);
  }

  double squares() const {
    const double tiles =
        has_sparse_result() ? gathered_ / side_ : narrow_sides_ * std::ceil(wide_extent_ / side_);
    const double depth =
        has_sparse_result() ? static_cast<double>(product_.depth) : gathered_ / narrow_sides_;
    // Tiles of 128 are bound by mma.sync instead.
    const double slowdown = side_ == 128 ? 1.4 : needs_turning(product_) ? 1.5 : 1;
    return time(tiles, multiprocessors_ * 128 / side_, slowdown * 2 * side_ * (depth + side_));
  }

  double strips() const {
    const double count =
        has_sparse_result()
            ? gathered_ / kStripWidth + std::min(narrow_sides_, gathered_ / side_) / 2
            : narrow_sides_ * std::ceil(wide_extent_ / kStripWidth);
    const double depth =
        has_sparse_result() ? static_cast<double>(product_.depth) : gathered_ / narrow_sides_;
    const double turning =
        needs_turning(product_) ? 2 * static_cast<double>(bytes_of(wide_factor(product_).data)) : 0;
    return time(count, multiprocessors_, (kStripWidth + side_) * (depth + 1.5 * kStep)) +
           turning / kMemoryBytesPerMicrosecond;
  }

 private:
  bool has_sparse_result() const { return product_.out.defined(); }
  static double time(double tasks, double resident, double elements_each) {
    return std::max(tasks, resident) * 2 * elements_each / kL2BytesPerMicrosecond;
  }

  const SparseProduct& product_;
  double multiprocessors_;
  int side_;
  double wide_extent_;
  double narrow_sides_;
  double gathered_;  // the length of all pieces together
};

void run_best(const Context& context, const SparseProduct& product, const Tensor& out) {
  const auto squares = [&] { ampere::multiply_squares(context, product, out); };
  const auto strips = [&] { multiply_strips(context, product, out); };
  const std::array layouts{product.a.layout, product.b.layout, product.out};
  const bool strips_apply = uses_hopper(context) &&
                            std::ranges::count_if(layouts, &Layout::defined) == 1 &&
                            product.a.data.numel() > 0 && product.b.data.numel() > 0;
  if (!strips_apply) return squares();
  if (thread_settings().tile > 0)
    return thread_settings().tile >= kStripWidth ? strips() : squares();
  const Estimates estimates(context, product);
  run_fastest(context,
              {.kind = {static_cast<int64_t>(Tuned::product), product.block_size,
                        product.out.defined(), is_turned(product.a), is_turned(product.b)},
               .extents = {product.batch_count, product.rows, product.cols, product.depth}},
              {{estimates.strips(), strips, [&] { return strip_kernels(product); }},
               {estimates.squares(), squares, [&] { return ampere::square_kernels(product); }}});
}

}  // namespace

void multiply_halves(const Context& context, SparseProduct product, const Tensor& out) {
  product.a.data = aligned_factor(product.a);
  product.b.data = aligned_factor(product.b);
  const Tensor written = writable(out);
  run_best(context, product, written);
  write_back(out, written);
}

}  // namespace blksprs::cuda
