// Building patterns.
#include "blksprs/pattern.hpp"

#include <algorithm>
#include <tuple>

#include "core/access.hpp"
#include "core/cache.hpp"
#include "core/checks.hpp"
#include "core/copy.hpp"
#include "core/fail.hpp"
#include "core/layout_impl.hpp"
#include "core/pattern_node.hpp"

namespace blksprs {
namespace {

using Ids = std::vector<int64_t>;

/// Positions, rounded up to whole tiles, stay within 32 bits in the kernels.
constexpr int64_t kLongest = int64_t{1} << 30;

enum Kind : int64_t { kBand, kLayout, kNot, kAnd, kOr };

int64_t shared_id(const CacheKey& description) {
  static Cache<int64_t> ids;
  return ids.get(description, fresh_id);
}

Pattern wrap(PatternNode node) {
  return detail::Access::wrap<Pattern>(std::make_shared<const PatternNode>(std::move(node)));
}

void check_lengths(std::string_view op, int64_t queries, int64_t keys) {
  for (const int64_t length : {queries, keys}) {
    if (length < 0 || length > kLongest) {
      fail(op, "expected a length from 0 to {}, got {}", kLongest, length);
    }
  }
}

Pattern make_band(int64_t queries, int64_t keys, int64_t lowest, int64_t highest) {
  const BandTerm band{std::max(lowest, -queries), std::min(highest, keys)};
  const int64_t id = shared_id({kBand, queries, keys, band.lowest, band.highest});
  return wrap({id, {}, false, queries, keys, band});
}

Pattern make_segments(const Shape& batch, int64_t queries, int64_t keys, Ids query_ids,
                      Ids key_ids) {
  SegmentTerm term{std::move(query_ids), std::move(key_ids), {}};
  for (int64_t index = 0; index < std::ssize(term.key_ids); ++index) {
    const int64_t id = term.key_ids[index];
    const int64_t key = index % keys;
    if (id < 0) continue;
    if (key > 0 && term.key_ids[index - 1] == id) {
      ++term.runs.back().keys.end;
    } else {
      term.runs.push_back({index / keys, id, {key, key + 1}});
    }
  }
  std::stable_sort(term.runs.begin(), term.runs.end(), [](const auto& a, const auto& b) {
    return std::tie(a.batch, a.id) < std::tie(b.batch, b.id);
  });
  return wrap({fresh_id(), batch, true, queries, keys, std::move(term)});
}

/// Segments over one sequence; `shape` is [batch..., length].
Pattern make_self_segments(std::string_view op, const Shape& shape, const Ids& ids) {
  check_lengths(op, shape.back(), shape.back());
  return make_segments(leading(shape, 1), shape.back(), shape.back(), ids, ids);
}

/// 0 for the first lengths[n] positions of each sequence, and padding after them.
Ids padding_ids(const Tensor& lengths, int64_t extent) {
  Ids ids;
  for (const int64_t length : lengths.to_vector<int64_t>()) {
    if (length < 0 || length > extent) {
      fail("Pattern::padded", "expected lengths from 0 to {}, got {}", extent, length);
    }
    ids.insert(ids.end(), length, 0);
    ids.insert(ids.end(), extent - length, -1);
  }
  return ids;
}

/// `sees(row, key)` counts rows over all batch entries.
template <class Sees>
Pattern make_bitmap(const Shape& batch, int64_t queries, int64_t keys, Sees sees) {
  const int64_t rows = batch.numel() * queries;
  BitmapTerm term{ceil_div(keys, 64), {}};
  term.words.resize(rows * term.words_per_row);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t key = 0; key < keys; ++key) {
      if (sees(row, key)) term.words[row * term.words_per_row + key / 64] |= 1ULL << (key % 64);
    }
  }
  return wrap({fresh_id(), batch, false, queries, keys, std::move(term)});
}

/// The node's batch axes as `rank` axes, if the rules let it stand beside that many.
std::optional<Shape> batch_of_rank(const PatternNode& node, size_t rank) {
  if (node.batch.empty()) return Shape(rank, 1);
  if (node.batch.size() == rank) return node.batch;
  if (node.per_sequence && node.batch.size() + 1 == rank) return concatenated(node.batch, {1});
  return std::nullopt;
}

Pattern combine(std::string_view op, Kind kind, const Pattern& a, const Pattern& b) {
  check_defined(op, "the left pattern", a);
  check_defined(op, "the right pattern", b);
  const PatternNode& left = node_of(a);
  const PatternNode& right = node_of(b);
  const size_t rank = std::max(left.batch.size(), right.batch.size());
  const auto left_batch = batch_of_rank(left, rank);
  const auto right_batch = batch_of_rank(right, rank);
  if (left.queries != right.queries || left.keys != right.keys || !left_batch || !right_batch) {
    fail(op, "expected the same lengths and batch axes, got {} and {}", a.shape(), b.shape());
  }
  const Shape batch = broadcast_shapes(op, *left_batch, *right_batch);
  const auto leaves_heads_open = [&](const PatternNode& node) {
    return node.batch.empty() || (node.per_sequence && node.batch.size() == rank);
  };
  return wrap({shared_id({kind, left.id, right.id}), batch,
               leaves_heads_open(left) && leaves_heads_open(right), left.queries, left.keys,
               BinaryTerm{kind == kOr,
                          {detail::Access::pointer(a), BatchMap(*left_batch, batch)},
                          {detail::Access::pointer(b), BatchMap(*right_batch, batch)}}});
}

}  // namespace

const PatternNode& node_of(const Pattern& pattern) {
  const auto& pointer = detail::Access::pointer(pattern);
  if (!pointer) fail("Pattern", "expected a defined pattern, got an undefined one");
  return *pointer;
}

BatchMap check_pattern_fits(std::string_view op, const Pattern& pattern, const Shape& scores) {
  check_defined(op, "pattern", pattern);
  const PatternNode& node = node_of(pattern);
  const Shape batch = leading(scores, 2);
  if (concatenated(batch, {node.queries, node.keys}) != scores) {
    fail(op, "the pattern is for {} queries and {} keys, but the tensors have {} and {}",
         node.queries, node.keys, scores[batch.size()], scores.back());
  }
  const auto own = batch_of_rank(node, batch.size());
  if (!own || !broadcasts_to(*own, batch)) {
    fail(op, "expected a pattern with no batch axes, or {} with each equal or 1, got {}", batch,
         node.batch);
  }
  return {*own, batch};
}

Pattern::Pattern(const Layout& layout) {
  check_defined("Pattern", "layout", layout);
  const auto& impl = impl_of(layout);
  check_lengths("Pattern", impl.rows(), impl.cols());
  *this = wrap({shared_id({kLayout, impl.id}), leading(impl.shape, 2), false, impl.rows(),
                impl.cols(), LayoutTerm{layout}});
}

Pattern Pattern::full(int64_t queries, int64_t keys) {
  check_lengths("Pattern::full", queries, keys);
  return make_band(queries, keys, -queries, keys);
}

Pattern Pattern::causal(int64_t length) { return causal(length, length); }

Pattern Pattern::causal(int64_t queries, int64_t keys) {
  check_lengths("Pattern::causal", queries, keys);
  return make_band(queries, keys, -queries, keys - queries);
}

Pattern Pattern::window(int64_t length, int64_t width) {
  check_lengths("Pattern::window", length, length);
  check_positive("Pattern::window", "width", width);
  return make_band(length, length, 1 - width, 0);
}

Pattern Pattern::band(int64_t length, int64_t before, int64_t after) {
  check_lengths("Pattern::band", length, length);
  if (before < 0 || after < 0) {
    fail("Pattern::band", "expected before and after of 0 or more, got {} and {}", before, after);
  }
  return make_band(length, length, -before, after);
}

Pattern Pattern::global(const Tensor& is_global) {
  check_min_rank("Pattern::global", "is_global", is_global, 1);
  // Every pair but those of two ordinary tokens, which form one segment.
  Ids ids = contiguous_as(is_global, DType::boolean).to_vector<int64_t>();
  for (int64_t& id : ids) id = -id;
  return ~make_self_segments("Pattern::global", is_global.shape(), ids);
}

Pattern Pattern::segments(const Tensor& ids) {
  check_integer("Pattern::segments", "ids", ids);
  check_min_rank("Pattern::segments", "ids", ids, 1);
  return make_self_segments("Pattern::segments", ids.shape(), ids.to_vector<int64_t>());
}

Pattern Pattern::documents(const std::vector<int64_t>& lengths) {
  Ids ids;
  for (int64_t document = 0; document < std::ssize(lengths); ++document) {
    const int64_t length = lengths[document];
    check_lengths("Pattern::documents", length, std::min(length, kLongest) + std::ssize(ids));
    ids.insert(ids.end(), length, document);
  }
  return make_self_segments("Pattern::documents", {ids.size()}, ids);
}

Pattern Pattern::padded(const Tensor& lengths, int64_t length) {
  return padded(lengths, lengths, length, length);
}

Pattern Pattern::padded(const Tensor& query_lengths, const Tensor& key_lengths, int64_t queries,
                        int64_t keys) {
  constexpr auto kOp = "Pattern::padded";
  check_integer(kOp, "lengths", query_lengths);
  check_integer(kOp, "key_lengths", key_lengths);
  check_shape(kOp, "key_lengths", key_lengths, query_lengths.shape());
  check_lengths(kOp, queries, keys);
  return make_segments(query_lengths.shape(), queries, keys, padding_ids(query_lengths, queries),
                       padding_ids(key_lengths, keys));
}

Pattern Pattern::from_mask(const Tensor& visible) {
  constexpr auto kOp = "Pattern::from_mask";
  check_dtype(kOp, "visible", visible, DType::boolean);
  check_min_rank(kOp, "visible", visible, 2);
  const int64_t keys = visible.size(-1);
  check_lengths(kOp, visible.size(-2), keys);
  const Tensor host = copy_to(visible, Device::cpu());
  const auto* flags = host.data<const uint8_t>();
  return make_bitmap(leading(visible.shape(), 2), visible.size(-2), keys,
                     [&](int64_t row, int64_t key) { return flags[row * keys + key] != 0; });
}

Pattern Pattern::from_predicate(int64_t queries, int64_t keys,
                                const std::function<bool(int64_t, int64_t)>& sees) {
  check_lengths("Pattern::from_predicate", queries, keys);
  if (!sees) fail_undefined("Pattern::from_predicate", "sees");
  return make_bitmap({}, queries, keys, std::cref(sees));
}

Shape Pattern::shape() const {
  const PatternNode& node = node_of(*this);
  return concatenated(node.batch, {node.queries, node.keys});
}

Pattern operator&(const Pattern& a, const Pattern& b) { return combine("Pattern &", kAnd, a, b); }
Pattern operator|(const Pattern& a, const Pattern& b) { return combine("Pattern |", kOr, a, b); }

Pattern operator~(const Pattern& pattern) {
  const PatternNode& node = node_of(pattern);
  return wrap({shared_id({kNot, node.id}), node.batch, node.per_sequence, node.queries, node.keys,
               NotTerm{detail::Access::pointer(pattern)}});
}

}  // namespace blksprs
