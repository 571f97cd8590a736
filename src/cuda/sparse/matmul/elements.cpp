#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/sparse/matmul/ways.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<ProductView, int64_t, bool> kElements("cuda/sparse/matmul/elements.cuh",
                                                       "sparse_matmul_elements",
                                                       [](int) { return every({wide_floats()}); });
const Listed kListed{&kElements};

void compute_elements(const Context& context, const SparseProduct& product, const Tensor& c,
                      bool only_mends) {
  launch(context, kElements(compute_type(c.dtype())), thread_per_item(c.numel()),
         {context, product, c}, c.numel(), only_mends);
}

Tensor multiply_elements(const Context& context, const SparseProduct& product) {
  Tensor c = allocate_result(context, product);
  compute_elements(context, product, c, false);
  return c;
}

}  // namespace

Way by_elements(const SparseProduct& product) {
  const double a = share_of(product.a.layout);
  const double b = share_of(product.b.layout);
  // Two sparse factors cost a search for the blocks that meet, even where few do.
  const bool searches = product.a.layout.defined() && product.b.layout.defined();
  const double steps = a * b + (searches ? (a + b) / product.block_size : 0);
  const double teraflops = 0.125 * product.block_size;
  return {dense_megaflops(product) * share_of(product.out) * steps / teraflops, multiply_elements};
}

void mend_elements(const Context& context, const SparseProduct& product, const Tensor& c) {
  compute_elements(context, product, c, true);
}

}  // namespace blksprs::cuda
