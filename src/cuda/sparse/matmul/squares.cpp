#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/matmul/half_products.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda::ampere {
namespace {

constexpr Kernel<ProductView> kSquares(
    "cuda/sparse/matmul/squares.cuh", "sparse_matmul_squares",
    [](int) {
      return every({half_types(), {16, 32, 64, 128}, {false, true}, {false, true}});
    },
    kTiled);
const Listed kListed{&kSquares};

/// As ProductMatrices sees it: whether the depth is not the adjacent axis.
bool is_turned(const Factor& factor) {
  return factor.data.strides()[factor.transposed ? 1 : 2] != 1;
}

auto variant(const SparseProduct& product) {
  return kSquares(product.a.data.dtype(), std::min(product.block_size, 128), is_turned(product.a),
                  is_turned(product.b));
}

}  // namespace

Variants square_kernels(const SparseProduct& product) { return {variant(product)}; }

void multiply_squares(const Context& context, const SparseProduct& product, const Tensor& out) {
  const ProductView view(context, product, out);
  launch(context, variant(product), {view.tile_count(std::min(product.block_size, 128))}, view);
}

}  // namespace blksprs::cuda::ampere
