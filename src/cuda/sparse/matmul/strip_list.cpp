#include "blksprs/runtime.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/dense/sorting/radix_sort.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/sparse/matmul/operands.hpp"
#include "cuda/sparse/matmul/strip_geometry.cuh"

namespace blksprs::cuda {
namespace {

using Header = SparseResultStrips::Header;
using ListedStrip = SparseResultStrips::ListedStrip;
static_assert(sizeof(Header) == sizeof(int64_t) && sizeof(ListedStrip) == sizeof(int64_t));

constexpr Kernel<SparseResultStrips, int, int64_t, int64_t*, ListedStrip*, Header*> kDraft(
    "cuda/sparse/matmul/strip_list.cuh", "draft_strips",
    [](int capability) { return Variants(capability == kHopper ? 1 : 0); });
const Listed kListed{&kDraft};

/// The header, and then the list.
Tensor list_strips(const Context& context, const SparseResultStrips& strips, int pieces,
                   int64_t batch_count) {
  const int64_t count = int64_t{pieces} * strips.narrows_per_block();
  const auto room = [&] { return context.allocate({count}, DType::i64); };
  const KeyedValues drafts{room(), room()};
  Tensor table = context.allocate_zeros({1 + count}, DType::i64);
  const int64_t unused_key = batch_count * SparseResultStrips::kBands;
  launch(context, kDraft(), thread_per_item(pieces), strips, pieces, unused_key,
         context.use<int64_t>(drafts.keys), context.use<ListedStrip>(drafts.values),
         context.use<Header>(table));
  sort_by_key(context, drafts, bits_below(unused_key + 1),
              {room(), slice_view(table, 0, 1, count)});
  return table;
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
      wide_extent(static_cast<int>(wide_extent_of(product))),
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
  most_strips = (pieces / (kStripWidth >> log_piece()) + rows) * narrows_per_block();

  // Each stream builds its own, as with the layout's other tables.
  const CacheKey key{context.device().index(), static_cast<int64_t>(context.stream_key())};
  const CachedTensor table = impl_of(product.out).strip_lists.get(key, [&] {
    return CachedTensor{list_strips(context, *this, pieces, product.batch_count)};
  });
  header = context.use<Header>(table.tensor);
  list = reinterpret_cast<const ListedStrip*>(header + 1);
}

}  // namespace blksprs::cuda
