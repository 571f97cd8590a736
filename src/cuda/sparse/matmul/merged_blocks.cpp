// A product in blocks that are too small for tensor cores, by way of larger ones.
#include "core/layout/layout_impl.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tuning.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/product.cuh"
#include "cuda/sparse/matmul/ways.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr Kernel<ProductMatrices, ProductMatrices, int64_t, bool> kMergeBlocks(
    "cuda/sparse/matmul/merged_blocks.cuh", "merge_blocks",
    [](int) { return every({wide_floats()}); });
const Listed kListed{&kMergeBlocks};

constexpr int kMostMergedSide = 64;
constexpr double kElementsPerMicrosecond = 2e5;

/// A product on the larger layouts. Its sparse factors still have the small blocks' values.
struct Merging {
  SparseProduct product;
  Way way;
};

double stored_elements(const Layout& layout) {
  return layout.defined() ? static_cast<double>(values_shape(layout).numel()) : 0;
}

/// Larger blocks are faster, but hold more zeros unless the small ones lie close together.
Merging best_merging(const Context& context, SparseProduct product) {
  Merging best{product, {}};
  for (int size = kLeastTileSide; size <= kMostMergedSide; size *= 2) {
    product.block_size = size;
    double bytes = 0;
    for (Layout* layout : {&product.a.layout, &product.b.layout, &product.out}) {
      if (layout->defined()) *layout = coarsened(*layout, size);
      bytes += stored_elements(*layout) * element_size(product.a.data.dtype());
    }
    if (!has_room_for_copies(context, bytes)) break;
    Way way = by_tiles(context, product);
    way.microseconds += bytes / kMemoryBytesPerMicrosecond;
    if (way.microseconds < best.way.microseconds) best = {product, way};
  }
  return best;
}

void move_blocks(const Context& context, const Factor& small, const Factor& large, bool takes_out) {
  launch(context, kMergeBlocks(compute_type(small.data.dtype())),
         thread_per_item(small.data.numel()), {context, small.data, small.layout, false},
         {context, large.data, large.layout, false}, small.data.numel(), takes_out);
}

Tensor multiply_merged(const Context& context, const SparseProduct& product) {
  auto [merged, way] = best_merging(context, product);
  for (const auto& [small, large] :
       {std::pair(&product.a, &merged.a), std::pair(&product.b, &merged.b)}) {
    if (!small->layout.defined()) continue;
    large->data = context.allocate_zeros(values_shape(large->layout), small->data.dtype());
    move_blocks(context, *small, *large, false);
  }
  Tensor c = way.multiply(context, merged);
  if (product.out.defined()) {
    const Tensor all = std::exchange(c, allocate_result(context, product));
    move_blocks(context, {c, product.out}, {all, merged.out}, true);
  }
  // A zero that stands for an absent block, times an infinity, is NaN.
  if (product.a.layout.defined() || product.b.layout.defined()) mend_elements(context, product, c);
  return c;
}

}  // namespace

Way through_merged_blocks(const Context& context, const SparseProduct& product) {
  if (product.block_size >= kLeastTileSide) return {};
  double elements = product.out.defined()
                        ? 0
                        : static_cast<double>(product.batch_count * product.rows * product.cols);
  for (const Layout& layout : {product.a.layout, product.b.layout, product.out}) {
    // Layouts are merged on the host, which must not wait for the GPU.
    if (layout.defined() && impl_of(layout).is_on_gpu) return {};
    elements += stored_elements(layout);
  }
  const Way way = best_merging(context, product).way;
  if (!way.applies()) return {};
  return {way.microseconds + elements / kElementsPerMicrosecond + 4 * kLaunchMicroseconds,
          multiply_merged};
}

}  // namespace blksprs::cuda
