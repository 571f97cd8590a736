// What one query sees of up to 64 keys, term by term.
#include <algorithm>

#include "core/layout/layout_impl.hpp"
#include "core/pattern/key_queries.hpp"
#include "core/pattern/mask_function.hpp"

namespace blksprs {
namespace {

uint64_t term_bits(const BandTerm& band, const PatternNode&, int64_t, int64_t query,
                   Interval keys) {
  const int64_t diagonal = query - keys.begin;
  const uint64_t inside = bit_range(diagonal + band.lowest, diagonal + band.highest + 1);
  if (band.step == 1) return inside;
  uint64_t comb = 0;
  for (int64_t n = (diagonal % band.step + band.step) % band.step; n < 64; n += band.step)
    comb |= 1ULL << n;
  return inside & comb;
}

uint64_t term_bits(const SegmentTerm& term, const PatternNode& node, int64_t batch, int64_t query,
                   Interval keys) {
  const int64_t id = term.ids->query_ids.host().data<int64_t>()[batch * node.queries + query];
  const int64_t* key_ids = term.ids->key_ids.host().data<int64_t>() + batch * node.keys;
  uint64_t bits = 0;
  for (int64_t key = keys.begin; id >= 0 && key < keys.end; ++key) {
    bits |= static_cast<uint64_t>(key_ids[key] == id) << (key - keys.begin);
  }
  return bits;
}

/// For ascending blocks of `size` keys.
uint64_t bits_of_blocks(std::span<const int32_t> cols, int64_t size, Interval keys) {
  uint64_t bits = 0;
  auto col = std::lower_bound(cols.begin(), cols.end(), keys.begin / size);
  for (; col != cols.end() && *col * size < keys.end; ++col) {
    bits |= bit_range(*col * size - keys.begin, *col * size + size - keys.begin);
  }
  return bits;
}

uint64_t term_bits(const LayoutTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  const auto& layout = impl_of(term.layout);
  return bits_of_blocks(layout.row(batch, query / layout.block_size), layout.block_size, keys);
}

uint64_t term_bits(const BitmapTerm& term, const PatternNode& node, int64_t batch, int64_t query,
                   Interval keys) {
  return term.row(batch * node.queries + query)[keys.begin / 64] >> keys.begin % 64;
}

uint64_t term_bits(const FlagTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  const auto& layout = impl_of(term.layout);
  const int64_t size = layout.block_size;
  uint64_t bits = 0;
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    const int64_t position = layout.find({batch, query / size, key / size});
    if (position >= 0 && term.row(position, query)[key % size] != 0)
      bits |= 1ULL << (key - keys.begin);
  }
  return bits;
}

uint64_t term_bits(const FunctionTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  uint64_t bits = 0;
  for (const auto& [begin, end] : term.function->visible_keys(batch, query, keys))
    bits |= bit_range(begin - keys.begin, end - keys.begin);
  return bits;
}

uint64_t term_bits(const SelectedTerm& term, const PatternNode& node, int64_t batch, int64_t query,
                   Interval keys) {
  return bits_of_blocks(term.row(batch * node.queries + query), term.block_size, keys);
}

uint64_t term_bits(const NeighborhoodTerm& term, const PatternNode&, int64_t, int64_t query,
                   Interval keys) {
  return term.bits(static_cast<int>(query), static_cast<int>(keys.begin),
                   static_cast<int>(keys.end - keys.begin));
}

uint64_t term_bits(const LastQueriesTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  return key_bits(*term.operand, batch, term.first + query, keys);
}

uint64_t term_bits(const EndingsTerm& term, const PatternNode& node, int64_t batch, int64_t query,
                   Interval keys) {
  const int64_t length = term.length(batch);
  const int64_t own = length - node.queries + query;
  if (own < 0) return 0;
  return key_bits(*term.operand, term.batch(batch), own, keys) & bit_range(0, length - keys.begin);
}

uint64_t term_bits(const ExcerptTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  uint64_t bits = 0;
  term.keys.for_each_piece(keys, [&](int64_t place, Interval piece) {
    for (int64_t first = piece.begin; first < piece.end;) {
      const int64_t end = std::min(piece.end, first / 64 * 64 + 64);
      const uint64_t own = key_bits(*term.operand, batch, term.queries[query], {first, end});
      bits |= (own & bit_range(0, end - first)) << (place - keys.begin + first - piece.begin);
      first = end;
    }
  });
  return bits;
}

uint64_t term_bits(const NotTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  return ~key_bits(*term.operand, batch, query, keys);
}

uint64_t term_bits(const BinaryTerm& term, const PatternNode&, int64_t batch, int64_t query,
                   Interval keys) {
  const uint64_t left = key_bits(*term.left.node, term.left.batch(batch), query, keys);
  const uint64_t right = key_bits(*term.right.node, term.right.batch(batch), query, keys);
  return term.is_union ? left | right : left & right;
}

}  // namespace

uint64_t key_bits(const PatternNode& node, int64_t batch, int64_t query, Interval keys) {
  return std::visit([&](const auto& term) { return term_bits(term, node, batch, query, keys); },
                    node.term);
}

}  // namespace blksprs
