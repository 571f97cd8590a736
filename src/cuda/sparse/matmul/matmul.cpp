#include "core/kernels/sparse/matmul.hpp"

#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/matmul/half_products.hpp"
#include "cuda/sparse/matmul/product.cuh"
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

class SparseMatmul : public SparseMatmulKernels {
  Tensor multiply(const SparseProduct& given) const override {
    if (std::max({given.rows, given.cols, given.depth}) > 1 << 30) {
      fail("matmul", "expected extents of at most 2^30 on CUDA, got {}",
           Shape{given.rows, given.depth, given.cols});
    }
    const Context context(given.a.data.device());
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
      launch(context, kElements(compute_type(dtype)), thread_per_item(product.tile_count(1)),
             product, product.tile_count(1), {context, given.a.data}, {context, given.b.data},
             {context, c});
    }
    return c;
  }
};

}  // namespace

const SparseMatmulKernels& sparse_matmul_kernels() {
  static const SparseMatmul kernels;
  return kernels;
}

}  // namespace blksprs::cuda
