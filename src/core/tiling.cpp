// Each row of tiles is first bounded from both sides with key intervals. That settles the absent
// and the full tiles; only those in between are evaluated, 64 keys at a time.
#include "core/tiling.hpp"

#include <algorithm>
#include <bit>

#include "core/checks.hpp"
#include "core/layout_impl.hpp"
#include "core/pattern_node.hpp"

namespace blksprs {
namespace {

/// For a range of queries: no query sees a key outside `some`, and each sees every key in `all`.
struct KeyBounds {
  Intervals some;
  Intervals all;
};

KeyBounds bound_keys(const PatternNode& node, int64_t batch, Interval queries);

KeyBounds bound_term(const BandTerm& band, const PatternNode& node, int64_t, Interval queries) {
  const auto between = [&](int64_t lower_query, int64_t upper_query) {
    Intervals keys;
    append(keys, std::max<int64_t>(lower_query + band.lowest, 0),
           std::min(upper_query + band.highest + 1, node.keys));
    return keys;
  };
  return {between(queries.begin, queries.end - 1), between(queries.end - 1, queries.begin)};
}

KeyBounds bound_term(const SegmentTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  const int64_t* row_ids = &term.query_ids[batch * node.queries];
  std::vector<int64_t> ids;
  std::unique_copy(row_ids + queries.begin, row_ids + queries.end, std::back_inserter(ids));
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  KeyBounds bounds;
  for (const int64_t id : ids) bounds.some = united(bounds.some, term.keys_with(batch, id));
  if (ids.size() == 1) bounds.all = bounds.some;
  return bounds;
}

KeyBounds bound_term(const LayoutTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  const auto& layout = impl_of(term.layout);
  const int64_t size = layout.block_size;
  KeyBounds bounds{{}, complemented({}, node.keys)};
  for (int64_t row = queries.begin / size; row * size < queries.end; ++row) {
    Intervals keys;
    for (const int64_t col : layout.row(batch, row)) {
      append(keys, col * size, std::min(col * size + size, node.keys));
    }
    bounds = {united(bounds.some, keys), intersected(bounds.all, keys)};
  }
  return bounds;
}

KeyBounds bound_term(const BitmapTerm& bitmap, const PatternNode& node, int64_t batch,
                     Interval queries) {
  std::vector<uint64_t> some(bitmap.words_per_row, 0);
  std::vector<uint64_t> all(bitmap.words_per_row, ~0ULL);
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const auto row = bitmap.row(batch * node.queries + query);
    for (size_t word = 0; word < row.size(); ++word) {
      some[word] |= row[word];
      all[word] &= row[word];
    }
  }
  return {set_bits(some), set_bits(all)};
}

KeyBounds bound_term(const NotTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  const KeyBounds inner = bound_keys(*term.operand, batch, queries);
  return {complemented(inner.all, node.keys), complemented(inner.some, node.keys)};
}

KeyBounds bound_term(const BinaryTerm& term, const PatternNode&, int64_t batch, Interval queries) {
  const KeyBounds left = bound_keys(*term.left.node, term.left.batch(batch), queries);
  const KeyBounds right = bound_keys(*term.right.node, term.right.batch(batch), queries);
  const auto join = term.is_union ? united : intersected;
  return {join(left.some, right.some), join(left.all, right.all)};
}

KeyBounds bound_keys(const PatternNode& node, int64_t batch, Interval queries) {
  return std::visit([&](const auto& term) { return bound_term(term, node, batch, queries); },
                    node.term);
}

/// Ones in the bits [begin, end) that a word has.
uint64_t bit_range(int64_t begin, int64_t end) {
  const auto below = [](int64_t bit) { return bit >= 64 ? ~0ULL : (1ULL << bit) - 1; };
  return below(std::max<int64_t>(end, 0)) & ~below(std::max<int64_t>(begin, 0));
}

/// Bit n says whether `query` sees key `keys.begin + n`. The keys lie in one aligned run of 64, and
/// bits beyond them are unspecified.
uint64_t key_bits(const PatternNode& node, int64_t batch, int64_t query, Interval keys) {
  const int64_t row = batch * node.queries + query;
  const auto of_side = [&](const BinaryTerm::Side& side) {
    return key_bits(*side.node, side.batch(batch), query, keys);
  };
  return std::visit(
      Overloaded{
          [&](const BandTerm& band) {
            const int64_t diagonal = query - keys.begin;
            return bit_range(diagonal + band.lowest, diagonal + band.highest + 1);
          },
          [&](const SegmentTerm& term) {
            const int64_t id = term.query_ids[row];
            const int64_t* key_ids = &term.key_ids[batch * node.keys + keys.begin];
            uint64_t bits = 0;
            for (int64_t n = 0; id >= 0 && n < keys.end - keys.begin; ++n) {
              bits |= static_cast<uint64_t>(key_ids[n] == id) << n;
            }
            return bits;
          },
          [&](const LayoutTerm& term) {
            const auto& layout = impl_of(term.layout);
            const int64_t size = layout.block_size;
            const auto cols = layout.row(batch, query / size);
            uint64_t bits = 0;
            auto col = std::lower_bound(cols.begin(), cols.end(), keys.begin / size);
            for (; col != cols.end() && *col * size < keys.end; ++col) {
              bits |= bit_range(*col * size - keys.begin, *col * size + size - keys.begin);
            }
            return bits;
          },
          [&](const BitmapTerm& term) { return term.row(row)[keys.begin / 64] >> keys.begin % 64; },
          [&](const NotTerm& term) { return ~key_bits(*term.operand, batch, query, keys); },
          [&](const BinaryTerm& term) {
            return term.is_union ? of_side(term.left) | of_side(term.right)
                                 : of_side(term.left) & of_side(term.right);
          }},
      node.term);
}

/// Writes a tile's mask and returns the number of visible pairs.
int64_t evaluate_tile(const PatternNode& node, int64_t batch, Interval queries, Interval keys,
                      TileShape shape, std::vector<uint64_t>& mask) {
  mask.assign(shape.mask_words(), 0);
  int64_t visible = 0;
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    uint64_t* word = &mask[(query - queries.begin) * shape.words_per_row()];
    for (int64_t key = keys.begin; key < keys.end; key += 64, ++word) {
      const int64_t end = std::min(key + 64, keys.end);
      *word = key_bits(node, batch, query, {key, end}) & bit_range(0, end - key);
      visible += std::popcount(*word);
    }
  }
  return visible;
}

bool covers(const Intervals& set, Interval keys) {
  const auto found = std::partition_point(
      set.begin(), set.end(), [&](const Interval& candidate) { return candidate.end < keys.end; });
  return found != set.end() && found->begin <= keys.begin;
}

/// Calls `visit(batch, tile row, its queries, their bounds)`.
template <class Visit>
void for_each_tile_row(const PatternNode& node, int64_t height, Visit visit) {
  for (int64_t batch = 0; batch < node.batch.numel(); ++batch) {
    for (int64_t row = 0; row * height < node.queries; ++row) {
      const Interval queries{row * height, std::min(row * height + height, node.queries)};
      visit(batch, row, queries, bound_keys(node, batch, queries));
    }
  }
}

}  // namespace

void for_each_tile(const Pattern& pattern, TileShape shape, const TileVisitor& visit) {
  const PatternNode& node = node_of(pattern);
  const int64_t area = int64_t{shape.rows} * shape.cols;
  std::vector<uint64_t> mask;
  const auto visit_row = [&](int64_t batch, int64_t row, Interval queries,
                             const KeyBounds& bounds) {
    for (const Interval& cols : touched_tiles(bounds.some, shape.cols)) {
      for (int64_t col = cols.begin; col < cols.end; ++col) {
        const Interval keys{col * shape.cols, std::min((col + 1) * shape.cols, node.keys)};
        const bool whole = (queries.end - queries.begin) * (keys.end - keys.begin) == area;
        const int64_t visible = whole && covers(bounds.all, keys)
                                    ? area
                                    : evaluate_tile(node, batch, queries, keys, shape, mask);
        if (visible == 0) continue;
        visit({batch, row, col}, std::span(mask).first(visible == area ? 0 : mask.size()));
      }
    }
  };
  for_each_tile_row(node, shape.rows, visit_row);
}

void for_each_block(const Pattern& pattern, const BatchMap& pattern_batch, const Layout& layout,
                    const TileVisitor& visit) {
  const PatternNode& node = node_of(pattern);
  const int size = layout.block_size();
  std::vector<uint64_t> mask;
  impl_of(layout).for_each_row(
      [&](int64_t batch, int64_t row, std::span<const int32_t> cols, auto) {
        const Interval queries{row * size, std::min(row * size + size, node.queries)};
        const KeyBounds bounds = bound_keys(node, pattern_batch(batch), queries);
        for (const int64_t col : cols) {
          const Interval keys{col * size, std::min(col * size + size, node.keys)};
          const bool full =
              covers(bounds.all, keys) ||
              evaluate_tile(node, pattern_batch(batch), queries, keys, {size, size}, mask) ==
                  (queries.end - queries.begin) * (keys.end - keys.begin);
          visit({batch, row, col}, std::span(mask).first(full ? 0 : mask.size()));
        }
      });
}

int64_t estimate_tile_count(const Pattern& pattern, TileShape shape) {
  int64_t count = 0;
  for_each_tile_row(node_of(pattern), shape.rows, [&](auto, auto, auto, const KeyBounds& bounds) {
    count += total_length(touched_tiles(bounds.some, shape.cols));
  });
  return count;
}

Layout Pattern::layout(int block_size) const {
  check_block_size("Pattern::layout", block_size);
  std::vector<Block> blocks;
  for_each_tile(*this, {block_size, block_size},
                [&](const Block& tile, auto) { blocks.push_back(tile); });
  return Layout::from_blocks(shape(), block_size, blocks);
}

}  // namespace blksprs
