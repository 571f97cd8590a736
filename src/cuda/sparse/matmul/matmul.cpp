#include "core/kernels/sparse/matmul.hpp"

#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/half_products.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/sparse/matmul/through_dense.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kFile = "cuda/sparse/matmul/matmul.cuh";
constexpr Kernel<ProductView> kTiles(
    kFile, "sparse_matmul_tiles",
    [](int) {
      return joined({every({wide_floats(), {16, 32, 64}, {"FusedMultiplyAdds"}}),
                     every({{DType::f32}, {16, 32, 64}, {"Tf32Sums"}})});
    },
    kTiled);
constexpr Kernel<ProductView, int64_t, Floats, Floats, Floats> kElements(
    kFile, "sparse_matmul_elements", [](int) { return every({wide_floats()}); });
const Listed kListed{&kTiles, &kElements};

/// What the way through the dense product costs, however small that is.
constexpr double kLeastDenseMicroseconds = 15;

Tensor multiply_by_blocks(const Context& context, const SparseProduct& given) {
  const DType dtype = given.a.data.dtype();
  Tensor c =
      context.allocate(given.out.defined() ? values_shape(given.out)
                                           : Shape{given.batch_count, given.rows, given.cols},
                       dtype);
  if (is_half(dtype) && given.block_size >= 16) {
    multiply_halves(context, given, c);
    return c;
  }
  const ProductView product(context, given, c);
  if (given.block_size >= 16) {
    const int side = std::min(given.block_size, 64);
    const char* sums = dtype == DType::f32 && tf32_enabled() ? "Tf32Sums" : "FusedMultiplyAdds";
    launch(context, kTiles(dtype, side, sums), {product.tile_count(side)}, product);
  } else {
    launch(context, kElements(compute_type(dtype)), thread_per_item(product.tile_count(1)), product,
           product.tile_count(1), {context, given.a.data}, {context, given.b.data}, {context, c});
  }
  return c;
}

class SparseMatmul : public SparseMatmulKernels {
  Tensor multiply(const SparseProduct& given) const override {
    if (std::max({given.rows, given.cols, given.depth}) > 1 << 30) {
      fail("matmul", "expected extents of at most 2^30 on CUDA, got {}",
           Shape{given.rows, given.depth, given.cols});
    }
    const Context context(given.a.data.device());
    const double by_blocks = microseconds_by_blocks(given);
    if (by_blocks < kLeastDenseMicroseconds || thread_settings().tile > 0)
      return multiply_by_blocks(context, given);
    Tensor c;
    const auto none = [] { return Variants(); };
    run_fastest(context,
                {.kind = {static_cast<int64_t>(Tuned::product_or_dense), given.block_size,
                          static_cast<int64_t>(given.a.data.dtype()), given.a.layout.defined(),
                          given.b.layout.defined(), given.out.defined()},
                 .extents = {given.batch_count, given.rows, given.cols, given.depth}},
                {{by_blocks, [&] { c = multiply_by_blocks(context, given); }, none},
                 {microseconds_through_dense(context, given),
                  [&] { c = multiply_through_dense(context, given); }, none}});
    return c;
  }
};

}  // namespace

const SparseMatmulKernels& sparse_matmul_kernels() {
  static const SparseMatmul kernels;
  return kernels;
}

}  // namespace blksprs::cuda
