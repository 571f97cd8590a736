// Cuts each column of a sparse result into the fewest strips, of nearly equal widths.
//
// Tiling: a thread takes a piece, and lists the strips that start with it.
#include "blksprs/runtime.hpp"
#include "cuda/launch.cuh"
#include "cuda/sparse/strips.cuh"

namespace blksprs::cuda::hopper {
namespace {

__global__ void list_strips(const __grid_constant__ SparseResultStrips strips, int piece_count) {
  if (item_index() >= piece_count) return;
  const int piece = item_index();
  const Block block = strips.layout.block(strips.entry_of(piece));
  const auto [begin, end] = strips.layout.row(block.batch, block.row);
  const int place = piece - strips.pieces_in(begin);
  const int total = strips.pieces_in(end - begin);
  const int width = ceil_div(total, ceil_div(total, kStripWidth >> strips.log_piece()));
  if (place % width != 0) return;
  const int count = min(width, total - place);
  const int band = (place + count / 2) * strips.kBands / total;
  for (int narrow = 0; narrow < strips.layout.size(); narrow += kMostNarrow) {
    strips.bands[band * strips.most_strips + atomicAdd(&strips.header->counts[band], 1)] = {
        piece, static_cast<int16_t>(count), static_cast<int16_t>(narrow)};
  }
}

LayoutView narrow_layout(const Context& context, const SparseProduct& product) {
  if (product.out.defined()) return {context, product.out, true};
  const Factor& sparse = narrow_factor(product);
  return {context, sparse.layout, sparse.transposed};
}

}  // namespace

StripGeometry::StripGeometry(const Context& context, const SparseProduct& product)
    : turned_result(product.a.layout.defined()),
      layout(narrow_layout(context, product)),
      wide_batch(wide_factor(product).batch),
      narrow_batch(narrow_factor(product).batch),
      wide_extent(static_cast<int>(turned_result ? product.cols : product.rows)),
      narrow_extent(static_cast<int>(turned_result ? product.rows : product.cols)),
      depth(static_cast<int>(product.depth)) {}

SparseFactorStrips::SparseFactorStrips(const Context& context, const SparseProduct& product)
    : StripGeometry(context, product),
      narrows(ceil_div(narrow_extent, narrow_side())),
      wides(ceil_div(wide_extent, kStripWidth)) {
  most_strips = product.batch_count * narrows * wides;
}

SparseResultStrips::SparseResultStrips(const Context& context, const SparseProduct& product)
    : StripGeometry(context, product), joins(!is_deterministic() && depth >= 32 * kStep) {
  const int64_t blocks = product.out.block_count();
  const int pieces = pieces_in(static_cast<int>(blocks));
  const int64_t rows = std::min(product.batch_count * layout.rows_per_batch, blocks);
  most_strips = (pieces / (kStripWidth >> log_piece()) + rows) * (layout.size() / narrow_side());

  const auto point_to = [&](const Tensor& list) {
    header = context.use<Header>(list);
    bands = reinterpret_cast<Listed*>(header + 1);
  };
  // Each stream builds its own, as with the layout's other tables.
  const CacheKey key{context.device().index(), static_cast<int64_t>(context.stream_key())};
  point_to(impl_of(product.out)
               .strip_lists
               .get(key,
                    [&] {
                      const int64_t bytes = sizeof(Header) + kBands * most_strips * sizeof(Listed);
                      const Tensor list = context.allocate_zeros({bytes}, DType::boolean);
                      point_to(list);
                      launch(context, list_strips, thread_per_item(pieces), *this, pieces);
                      return CachedTensor{list};
                    })
               .tensor);
}

}  // namespace blksprs::cuda::hopper
