// What a pattern means, one query at a time.
#include <algorithm>
#include <utility>

#include "core/copy.hpp"
#include "core/layout_impl.hpp"
#include "core/pattern_node.hpp"

namespace blksprs {

Intervals SegmentTerm::keys_with(int64_t batch, int64_t id) const {
  auto run = std::partition_point(runs.begin(), runs.end(), [&](const Run& candidate) {
    return std::pair(candidate.batch, candidate.id) < std::pair(batch, id);
  });
  Intervals keys;
  for (; run != runs.end() && run->batch == batch && run->id == id; ++run)
    keys.push_back(run->keys);
  return keys;
}

Intervals visible_keys(const PatternNode& node, int64_t batch, int64_t query) {
  const int64_t row = batch * node.queries + query;
  const auto of_side = [&](const BinaryTerm::Side& side) {
    return visible_keys(*side.node, side.batch(batch), query);
  };
  return std::visit(
      Overloaded{
          [&](const BandTerm& band) {
            Intervals keys;
            append(keys, std::max<int64_t>(query + band.lowest, 0),
                   std::min(query + band.highest + 1, node.keys));
            return keys;
          },
          [&](const SegmentTerm& term) { return term.keys_with(batch, term.query_ids[row]); },
          [&](const LayoutTerm& term) {
            const int64_t size = term.layout.block_size();
            Intervals keys;
            for (const int32_t col : impl_of(term.layout).row(batch, query / size)) {
              append(keys, col * size, std::min((col + 1) * size, node.keys));
            }
            return keys;
          },
          [&](const BitmapTerm& bitmap) { return set_bits(bitmap.row(row)); },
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
