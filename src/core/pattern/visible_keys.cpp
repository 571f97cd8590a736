// What a pattern means, one query at a time.
#include <algorithm>

#include "core/layout/layout_impl.hpp"
#include "core/pattern/mask_function.hpp"
#include "core/pattern/neighborhood.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/runtime/overloaded.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs {

namespace {

Intervals keys_of(const BandTerm& band, int64_t query, int64_t key_count) {
  const int64_t first = std::max<int64_t>(query + band.lowest, 0);
  const int64_t end = std::min(query + band.highest + 1, key_count);
  Intervals keys;
  if (band.step == 1) append(keys, first, end);
  for (int64_t key = query - (query - first) / band.step * band.step; band.step > 1 && key < end;
       key += band.step) {
    append(keys, key, key + 1);
  }
  return keys;
}

Intervals keys_of(const FlagTerm& term, int64_t batch, int64_t query) {
  const auto& layout = impl_of(term.layout);
  const int64_t row = query / layout.block_size;
  Intervals keys;
  for (const int64_t col : layout.row(batch, row)) {
    int64_t key = col * layout.block_size;
    for (const uint8_t flag : term.row(layout.find({batch, row, col}), query)) {
      if (flag != 0) append(keys, key, key + 1);
      ++key;
    }
  }
  return keys;
}

}  // namespace

Intervals visible_keys(const PatternNode& node, int64_t batch, int64_t query) {
  const int64_t row = batch * node.queries + query;
  const auto of_side = [&](const BinaryTerm::Side& side) {
    return visible_keys(*side.node, side.batch(batch), query);
  };
  return std::visit(
      Overloaded{
          [&](const BandTerm& band) { return keys_of(band, query, node.keys); },
          [&](const SegmentTerm& term) {
            return term.ids->keys_with(batch, term.ids->query_ids.host().data<int64_t>()[row]);
          },
          [&](const LayoutTerm& term) {
            const int64_t size = term.layout.block_size();
            Intervals keys;
            for (const int32_t col : impl_of(term.layout).row(batch, query / size)) {
              append(keys, col * size, std::min((col + 1) * size, node.keys));
            }
            return keys;
          },
          [&](const BitmapTerm& bitmap) { return set_bits(bitmap.row(row)); },
          [&](const FlagTerm& term) { return keys_of(term, batch, query); },
          [&](const FunctionTerm& term) {
            return term.function->visible_keys(batch, query, {0, node.keys});
          },
          [&](const SelectedTerm& term) {
            Intervals keys;
            for (const int32_t block : term.row(row))
              append(keys, block * term.block_size,
                     std::min((block + 1) * term.block_size, node.keys));
            return keys;
          },
          [&](const NeighborhoodTerm& term) { return keys_of(term, query); },
          [&](const LastQueriesTerm& term) {
            return visible_keys(*term.operand, batch, term.first + query);
          },
          [&](const EndingsTerm& term) {
            const int64_t length = term.length(batch);
            const int64_t own = length - node.queries + query;
            if (own < 0) return Intervals();
            return intersected(visible_keys(*term.operand, term.batch(batch), own), {{0, length}});
          },
          [&](const ExcerptTerm& term) {
            return term.keys.places_of(visible_keys(*term.operand, batch, term.queries[query]));
          },
          [&](const NotTerm& term) {
            return complemented(visible_keys(*term.operand, batch, query), node.keys);
          },
          [&](const BinaryTerm& term) {
            return (term.is_union ? united : intersected)(of_side(term.left), of_side(term.right));
          }},
      node.term);
}

Tensor Pattern::mask() const {
  const PatternNode& node = node_of(*this);
  Tensor mask = filled(shape(), 0, DType::boolean, Device::cpu());
  bool* row = mask.data<bool>();
  for (int64_t batch = 0; batch < node.batch.numel(); ++batch) {
    for (int64_t query = 0; query < node.queries; ++query, row += node.keys) {
      for (const auto& [begin, end] : visible_keys(node, batch, query)) {
        std::fill(row + begin, row + end, true);
      }
    }
  }
  return mask;
}

}  // namespace blksprs
