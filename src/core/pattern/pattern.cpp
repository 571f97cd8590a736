// Building patterns.
#include "blksprs/pattern.hpp"

#include <algorithm>

#include "core/kernels/attention/attention.hpp"
#include "core/kernels/backend.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/pattern/packed_bits.hpp"
#include "core/pattern/pattern_node.hpp"
#include "core/pattern/plan.hpp"
#include "core/runtime/cache.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/handle_access.hpp"

namespace blksprs {
namespace {

Pattern make_dilated(std::string_view op, int64_t length, int64_t before, int64_t after,
                     int64_t dilation) {
  check_pattern_lengths(op, length, length);
  check_positive(op, "dilation", dilation);
  if (before < 0 || after < 0) {
    fail(op, "expected before and after of 0 or more, got {} and {}", before, after);
  }
  const int64_t step = std::min(dilation, length + 1);
  return band_pattern(length, length,
                      {-std::min(before, length) * step, std::min(after, length) * step, step});
}

Pattern make_bitmap(const Shape& batch, int64_t queries, int64_t keys, const PackedMask& mask) {
  BitmapTerm term{ceil_div(keys, 64), SealedTensor(mask.words)};
  if (mask.cells.defined()) term.cells = SealedTensor(mask.cells);
  return pattern_of(
      {fresh_id(), batch, false, queries, keys, term, GpuPlans::if_on(mask.words.device())});
}

/// The node's batch axes as `rank` axes, if the rules let it stand beside that many.
std::optional<Shape> batch_of_rank(const PatternNode& node, size_t rank) {
  if (node.batch.empty()) return Shape(rank, 1);
  if (node.batch.size() == rank) return node.batch;
  if (node.per_sequence && node.batch.size() + 1 == rank) return concatenated(node.batch, {1});
  return std::nullopt;
}

bool leaves_heads_open(const PatternNode& node, size_t rank) {
  return node.batch.empty() || (node.per_sequence && node.batch.size() == rank);
}

bool is_for_groups(const Shape& own, const Shape& batch) {
  return !own.empty() && own.size() == batch.size() && own.back() > 1 && own.back() != batch.back();
}

Pattern combine(std::string_view op, PatternKind kind, const Pattern& a, const Pattern& b) {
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
  return pattern_of(
      {shared_pattern_id({kind, left.id, right.id}), batch,
       leaves_heads_open(left, rank) && leaves_heads_open(right, rank), left.queries, left.keys,
       BinaryTerm{kind == kOrPattern,
                  {detail::Access::pointer(a), BatchMap(*left_batch, batch)},
                  {detail::Access::pointer(b), BatchMap(*right_batch, batch)}},
       GpuPlans::younger(left.gpu_plans, right.gpu_plans), left.term_count + right.term_count + 1});
}

}  // namespace

int64_t shared_pattern_id(const CacheKey& description) {
  static Cache<int64_t> ids;
  return ids.get(description, fresh_id);
}

void check_pattern_lengths(std::string_view op, int64_t queries, int64_t keys) {
  for (const int64_t length : {queries, keys}) {
    if (length < 0 || length > kLongestPattern) {
      fail(op, "expected a length from 0 to {}, got {}", kLongestPattern, length);
    }
  }
}

Pattern pattern_of(PatternNode node) {
  if (node.term_count > kMostPatternTerms) {
    fail("Pattern", "expected at most {} parts and operators, got {}; use a Layout or a mask",
         kMostPatternTerms, node.term_count);
  }
  return detail::Access::wrap<Pattern>(std::make_shared<const PatternNode>(std::move(node)));
}

Pattern band_pattern(int64_t queries, int64_t keys, BandTerm band) {
  band = {std::max(band.lowest, -queries), std::min(band.highest, keys), band.step};
  const int64_t id =
      shared_pattern_id({kBandPattern, queries, keys, band.lowest, band.highest, band.step});
  return pattern_of({id, {}, false, queries, keys, band});
}

Pattern pattern_of(const BlksprsTensor& flags) {
  return pattern_of({fresh_id(), leading(flags.shape(), 2), false, flags.size(-2), flags.size(-1),
                     FlagTerm{flags.layout(), SealedTensor(contiguous_of(flags.values()))},
                     GpuPlans::if_on(flags.device())});
}

const PatternNode& node_of(const Pattern& pattern) {
  const auto& pointer = detail::Access::pointer(pattern);
  if (!pointer) fail("Pattern", "expected a defined pattern, got an undefined one");
  return *pointer;
}

void for_each_leaf(const PatternNode& node,
                   const std::function<void(const PatternNode&, bool)>& visit, bool is_negated) {
  if (const auto* last = std::get_if<LastQueriesTerm>(&node.term))
    return for_each_leaf(*last->operand, visit, is_negated);
  if (const auto* negation = std::get_if<NotTerm>(&node.term))
    return for_each_leaf(*negation->operand, visit, !is_negated);
  const auto* both = std::get_if<BinaryTerm>(&node.term);
  if (both == nullptr) return visit(node, is_negated);
  for_each_leaf(*both->left.node, visit, is_negated);
  for_each_leaf(*both->right.node, visit, is_negated);
}

BatchMap check_pattern_fits(std::string_view op, const Pattern& pattern, const Shape& scores,
                            int64_t kv_heads) {
  check_defined(op, "pattern", pattern);
  const PatternNode& node = node_of(pattern);
  const Shape batch = leading(scores, 2);
  if (concatenated(batch, {node.queries, node.keys}) != scores) {
    fail(op, "the pattern is for {} queries and {} keys, but the tensors have {} and {}",
         node.queries, node.keys, scores[batch.size()], scores.back());
  }
  const auto own = batch_of_rank(node, batch.size());
  const bool fits = own && (broadcasts_to(*own, batch) ||
                            broadcasts_to(*own, concatenated(leading(batch, 1), {kv_heads})));
  if (!fits) {
    fail(op, "expected a pattern with no batch axes, or {} with each equal or 1, got {}", batch,
         node.batch);
  }
  return map_to_groups(*own, batch);
}

BatchMap map_to_groups(const Shape& from, const Shape& to) {
  if (!is_for_groups(from, to)) return {from, to};
  return {concatenated(from, {1}),
          concatenated(leading(to, 1), {from.back(), to.back() / from.back()})};
}

Pattern for_each_head(const Pattern& pattern, const Shape& scores) {
  const PatternNode& node = node_of(pattern);
  if (!is_for_groups(node.batch, leading(scores, 2))) return pattern;
  const Shape batch = concatenated(leading(node.batch, 1), {scores.end()[-3]});
  const Pattern all = Pattern::full(node.queries, node.keys);
  return pattern_of(
      {shared_pattern_id({kRepeatedPattern, node.id, batch.back()}), batch, false, node.queries,
       node.keys,
       BinaryTerm{false,
                  {detail::Access::pointer(pattern), map_to_groups(node.batch, batch)},
                  {detail::Access::pointer(all), BatchMap({}, batch)}},
       node.gpu_plans, node.term_count + 2});
}

Layout layout_for(std::string_view op, const Pattern& pattern, const Shape& scores,
                  int block_size) {
  check_pattern_fits(op, pattern, scores);
  const PatternNode& node = node_of(pattern);
  const Layout own =
      derived_layout({kOfPattern, node.id, block_size}, [&] { return pattern.layout(block_size); });
  Shape shape = node.batch;
  shape.resize(scores.size() - 2, 1);
  return expanded(op, own.reshape(concatenated(shape, {node.queries, node.keys})), scores);
}

Pattern::Pattern(const Layout& layout) {
  check_defined("Pattern", "layout", layout);
  const auto& impl = impl_of(layout);
  check_pattern_lengths("Pattern", impl.rows(), impl.cols());
  *this = pattern_of({shared_pattern_id({kLayoutPattern, impl.id}), leading(impl.shape, 2), false,
                      impl.rows(), impl.cols(), LayoutTerm{layout},
                      impl.is_on_gpu ? impl.plans : nullptr});
}

Pattern Pattern::full(int64_t queries, int64_t keys) {
  check_pattern_lengths("Pattern::full", queries, keys);
  return band_pattern(queries, keys, {-queries, keys});
}

Pattern Pattern::causal(int64_t length) { return causal(length, length); }

Pattern Pattern::causal(int64_t queries, int64_t keys) {
  check_pattern_lengths("Pattern::causal", queries, keys);
  return band_pattern(queries, keys, {-queries, keys - queries});
}

Pattern Pattern::window(int64_t length, int64_t width) {
  check_pattern_lengths("Pattern::window", length, length);
  check_positive("Pattern::window", "width", width);
  return band_pattern(length, length, {1 - width, 0});
}

Pattern Pattern::band(int64_t length, int64_t before, int64_t after) {
  return make_dilated("Pattern::band", length, before, after, 1);
}

Pattern Pattern::dilated_window(int64_t length, int64_t width, int64_t dilation) {
  check_positive("Pattern::dilated_window", "width", width);
  return make_dilated("Pattern::dilated_window", length, width - 1, 0, dilation);
}

Pattern Pattern::dilated_band(int64_t length, int64_t before, int64_t after, int64_t dilation) {
  return make_dilated("Pattern::dilated_band", length, before, after, dilation);
}

Pattern Pattern::random_blocks(int64_t length, int64_t count, int block_size, uint64_t seed) {
  check_pattern_lengths("Pattern::random_blocks", length, length);
  return Layout::random({length, length}, count, block_size, seed);
}

Pattern Pattern::from_mask(const Tensor& visible) {
  constexpr auto kOp = "Pattern::from_mask";
  check_dtype(kOp, "visible", visible, DType::boolean);
  check_min_rank(kOp, "visible", visible, 2);
  const Shape batch = leading(visible.shape(), 2);
  const int64_t queries = visible.size(-2);
  const int64_t keys = visible.size(-1);
  check_pattern_lengths(kOp, queries, keys);
  const Tensor flags = reshaped(contiguous_of(visible), {batch.numel(), queries, keys});
  return make_bitmap(batch, queries, keys, backend(flags.device()).attention.pack(flags));
}

Pattern Pattern::from_predicate(int64_t queries, int64_t keys,
                                const std::function<bool(int64_t, int64_t)>& sees) {
  check_pattern_lengths("Pattern::from_predicate", queries, keys);
  if (!sees) fail_undefined("Pattern::from_predicate", "sees");
  const auto word = [&](int64_t query, int64_t first, int64_t count) {
    uint64_t bits = 0;
    for (int64_t n = 0; n < count; ++n) bits |= uint64_t{sees(query, first + n)} << n;
    return bits;
  };
  return make_bitmap({}, queries, keys, {packed_bits(queries, keys, word)});
}

Shape Pattern::shape() const {
  const PatternNode& node = node_of(*this);
  return concatenated(node.batch, {node.queries, node.keys});
}

Pattern Pattern::last_queries(int64_t count) const {
  const PatternNode& node = node_of(*this);
  if (count < 0 || count > node.queries) {
    fail("Pattern::last_queries", "expected a count from 0 to {}, got {}", node.queries, count);
  }
  if (count == node.queries) return *this;
  return pattern_of({shared_pattern_id({kLastQueriesPattern, node.id, count}), node.batch,
                     node.per_sequence, count, node.keys,
                     LastQueriesTerm{impl_, node.queries - count}, node.gpu_plans,
                     node.term_count + 1});
}

Pattern Pattern::last_queries_at(int64_t count, const Tensor& lengths) const {
  constexpr auto kOp = "Pattern::last_queries_at";
  const OpScope scope("last_queries_at", lengths);
  const PatternNode& node = node_of(*this);
  check_pattern_lengths(kOp, count, 0);
  check_integer(kOp, "lengths", lengths);
  for_each_leaf(node, [](const PatternNode& leaf, bool) {
    if (std::holds_alternative<EndingsTerm>(leaf.term))
      fail(kOp, "this pattern has been cut to the ends of sequences already");
  });
  // The axes are those that `&` would give with a pattern of each sequence.
  const PatternNode each{0, lengths.shape(), true, 0, 0, BandTerm{}};
  const size_t rank = std::max(node.batch.size(), each.batch.size());
  const auto own = batch_of_rank(node, rank);
  const auto sequences = batch_of_rank(each, rank);
  if (!own || !sequences)
    fail(kOp, "expected lengths for the batch axes of {}, got {}", shape(), lengths.shape());
  const Shape batch = broadcast_shapes(kOp, *own, *sequences);
  return pattern_of(
      {fresh_id(), batch, leaves_heads_open(node, rank) && leaves_heads_open(each, rank), count,
       node.keys,
       EndingsTerm{impl_, BatchMap(*own, batch), BatchMap(*sequences, batch), *sequences,
                   SealedTensor(checked_lengths(kOp, lengths, node.queries))},
       std::make_shared<GpuPlans>(), node.term_count + 1});
}

Pattern operator&(const Pattern& a, const Pattern& b) {
  return combine("Pattern &", kAndPattern, a, b);
}
Pattern operator|(const Pattern& a, const Pattern& b) {
  return combine("Pattern |", kOrPattern, a, b);
}

Pattern operator~(const Pattern& pattern) {
  const PatternNode& node = node_of(pattern);
  return pattern_of({shared_pattern_id({kNotPattern, node.id}), node.batch, node.per_sequence,
                     node.queries, node.keys, NotTerm{detail::Access::pointer(pattern)},
                     node.gpu_plans, node.term_count + 1});
}

}  // namespace blksprs
