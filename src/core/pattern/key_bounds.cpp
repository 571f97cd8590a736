// Bounding what a range of queries sees, term by term.
#include <algorithm>
#include <bit>

#include "core/layout/layout_impl.hpp"
#include "core/pattern/key_queries.hpp"
#include "core/pattern/mask_function.hpp"

namespace blksprs {
namespace {

KeyBounds bound_term(const BandTerm& band, const PatternNode& node, int64_t, Interval queries) {
  const auto between = [&](int64_t lower_query, int64_t upper_query) {
    Intervals keys;
    append(keys, std::max<int64_t>(lower_query + band.lowest, 0),
           std::min(upper_query + band.highest + 1, node.keys));
    return keys;
  };
  const Intervals reach = between(queries.begin, queries.end - 1);
  if (band.step == 1) return {reach, between(queries.end - 1, queries.begin)};
  if (band.step <= queries.end - queries.begin) return {reach, {}};
  Intervals diagonals;
  for (int64_t offset = band.lowest / band.step * band.step; offset <= band.highest;
       offset += band.step)
    append(diagonals, queries.begin + offset, queries.end + offset);
  return {intersected(reach, diagonals), {}};
}

KeyBounds bound_term(const SegmentTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  const int64_t* row_ids = term.ids->query_ids.host().data<int64_t>() + batch * node.queries;
  std::vector<int64_t> ids;
  std::unique_copy(row_ids + queries.begin, row_ids + queries.end, std::back_inserter(ids));
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  KeyBounds bounds;
  for (const int64_t id : ids) bounds.some = united(bounds.some, term.ids->keys_with(batch, id));
  if (ids.size() == 1) bounds.all = bounds.some;
  return bounds;
}

KeyBounds bound_term(const LayoutTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  const auto& layout = impl_of(term.layout);
  const int64_t size = layout.block_size;
  const auto keys_of = [&](int64_t row) {
    Intervals keys = layout.row_intervals(batch, row);
    for (Interval& own : keys) own = {own.begin * size, std::min(own.end * size, node.keys)};
    return keys;
  };
  KeyBounds bounds{keys_of(queries.begin / size), {}};
  bounds.all = bounds.some;
  for (int64_t row = queries.begin / size + 1; row * size < queries.end; ++row) {
    const Intervals keys = keys_of(row);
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

KeyBounds bound_term(const FlagTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  return {bound_term(LayoutTerm{term.layout}, node, batch, queries).some, {}};
}

KeyBounds bound_term(const FunctionTerm& term, const PatternNode&, int64_t batch,
                     Interval queries) {
  return term.function->bound_keys(batch, queries);
}

KeyBounds bound_term(const SelectedTerm&, const PatternNode& node, int64_t batch,
                     Interval queries) {
  KeyBounds bounds{{}, {{0, node.keys}}};
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const Intervals keys = visible_keys(node, batch, query);
    bounds = {united(bounds.some, keys), intersected(bounds.all, keys)};
  }
  return bounds;
}

/// Halves the keys until they are settled or few.
void bisect(const NeighborhoodTerm& term, const NeighborhoodTerm::Ranges& queries, Interval keys,
            KeyBounds& bounds) {
  constexpr int kFewKeys = 16;
  const auto count = static_cast<uint32_t>(keys.end - keys.begin);
  const auto [some, all] =
      term.coverage(queries, term.ranges_of(static_cast<int>(keys.begin), static_cast<int>(count)));
  if (some && !all && count > kFewKeys) {
    const int64_t middle = keys.begin + std::bit_floor(count - 1);
    bisect(term, queries, {keys.begin, middle}, bounds);
    return bisect(term, queries, {middle, keys.end}, bounds);
  }
  if (some) append(bounds.some, keys.begin, keys.end);
  if (all) append(bounds.all, keys.begin, keys.end);
}

KeyBounds bound_term(const NeighborhoodTerm& term, const PatternNode& node, int64_t,
                     Interval queries) {
  KeyBounds bounds;
  bisect(term,
         term.ranges_of(static_cast<int>(queries.begin),
                        static_cast<int>(queries.end - queries.begin)),
         {0, node.keys}, bounds);
  return bounds;
}

KeyBounds bound_term(const LastQueriesTerm& term, const PatternNode&, int64_t batch,
                     Interval queries) {
  return bound_keys(*term.operand, batch, {term.first + queries.begin, term.first + queries.end});
}

KeyBounds bound_term(const EndingsTerm& term, const PatternNode& node, int64_t batch,
                     Interval queries) {
  const int64_t length = term.length(batch);
  const Interval own{length - node.queries + queries.begin, length - node.queries + queries.end};
  if (own.end <= 0) return {};
  const KeyBounds whole =
      bound_keys(*term.operand, term.batch(batch), {std::max<int64_t>(own.begin, 0), own.end});
  return {intersected(whole.some, {{0, length}}),
          own.begin < 0 ? Intervals() : intersected(whole.all, {{0, length}})};
}

KeyBounds bound_term(const ExcerptTerm& term, const PatternNode&, int64_t batch, Interval queries) {
  KeyBounds whole{{}, {{0, term.operand->keys}}};
  term.queries.for_each_piece(queries, [&](int64_t, Interval piece) {
    const KeyBounds own = bound_keys(*term.operand, batch, piece);
    whole = {united(whole.some, own.some), intersected(whole.all, own.all)};
  });
  return {term.keys.places_of(whole.some), term.keys.places_of(whole.all)};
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

}  // namespace

KeyBounds bound_keys(const PatternNode& node, int64_t batch, Interval queries) {
  return std::visit([&](const auto& term) { return bound_term(term, node, batch, queries); },
                    node.term);
}

}  // namespace blksprs
