#include "core/kernels/sparse/matmul.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/strip_geometry.cuh"
#include "cuda/sparse/matmul/ways.hpp"

namespace blksprs::cuda {
namespace {

/// Of two ways, the one that a TileGuard allows.
Way by_guard(const Way& with_large_tiles, const Way& other) {
  return thread_settings().tile >= kStripWidth && with_large_tiles.applies() ? with_large_tiles
                                                                             : other;
}

Tensor multiply_fastest(const Context& context, const SparseProduct& product,
                        std::initializer_list<Way> ways) {
  Tensor c;
  std::vector<Contender> contenders;
  for (const Way& way : ways) {
    if (!way.applies()) continue;
    contenders.push_back({way.microseconds, [&] { c = way.multiply(context, product); },
                          [&] { return way.kernels(product); }});
  }
  run_fastest(context,
              {.kind = {static_cast<int64_t>(Tuned::product), product.block_size,
                        static_cast<int64_t>(product.a.data.dtype()), product.a.layout.defined(),
                        product.b.layout.defined(), product.out.defined(), is_turned(product.a),
                        is_turned(product.b)},
               .extents = {product.batch_count, product.rows, product.cols, product.depth}},
              contenders);
  return c;
}

class SparseMatmul : public SparseMatmulKernels {
  Tensor multiply(const SparseProduct& product) const override {
    if (std::max({product.rows, product.cols, product.depth}) > 1 << 30) {
      fail("matmul", "expected extents of at most 2^30 on CUDA, got {}",
           Shape{product.rows, product.depth, product.cols});
    }
    const Context context(product.a.data.device());
    const bool fills_tiles = product.block_size >= kLeastTileSide;
    const Way in_place = fills_tiles ? by_tiles(context, product) : by_elements(product);
    if (thread_settings().tile > 0)
      return by_guard(through_merged_blocks(context, product), in_place).multiply(context, product);
    if (in_place.microseconds < kFewestMicroseconds) return in_place.multiply(context, product);
    try {
      return multiply_fastest(
          context, product,
          {fills_tiles ? by_strips(context, product) : through_merged_blocks(context, product),
           fills_tiles ? by_squares(context, product) : in_place, through_dense(context, product)});
    } catch (const OutOfGpuMemory&) {
      return in_place.multiply(context, product);
    }
  }
};

}  // namespace

Way by_tiles(const Context& context, const SparseProduct& product) {
  const Way strips = by_strips(context, product);
  const Way squares = by_squares(context, product);
  if (thread_settings().tile > 0) return by_guard(strips, squares);
  return strips.microseconds <= squares.microseconds ? strips : squares;
}

const SparseMatmulKernels& sparse_matmul_kernels() {
  static const SparseMatmul kernels;
  return kernels;
}

}  // namespace blksprs::cuda
