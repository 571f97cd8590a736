#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <vector>

#include "blksprs/expr.hpp"
#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup patterns Patterns
/// A pattern says which keys each query sees in attention.
/// @{

namespace detail {
struct [[gnu::visibility("hidden")]] PatternNode;
}

/// The settings of `Pattern::neighborhood`. Each is empty, or has an entry for each axis of the
/// grid.
struct NeighborhoodOptions {
  /// Groups of this many neighbours share the window of the token in their middle. It is 1 by
  /// default, and at most the window.
  Shape stride{};
  /// A token sees only those whose distance is a multiple of this. The stride and the window count
  /// such tokens.
  Shape dilation{};
  /// If this is given, the tokens lie in boxes of these extents, as `to_boxes` orders them. Boxes
  /// of 64 or 128 tokens match the GPU's tiles, which makes attention faster.
  Shape box{};
};

/// Says for each query i and each key j whether i sees j. It is immutable and cheap to copy.
///
/// A pattern without batch axes serves every batch entry. Otherwise it has as many batch axes as
/// the tensors that it is used with, heads included, and each has their extent or 1. `global`,
/// `segments`, `padded` and `prefix` describe sequences, so they may leave out the heads. Made from
/// CUDA tensors, those four stay on the GPU, and a length out of range throws an Error at the next
/// host read.
class Pattern {
 public:
  /// Makes an undefined pattern.
  Pattern() = default;
  /// Shows the pairs that lie in the layout's present blocks.
  Pattern(const Layout& layout);

  /// Every query sees every key.
  static Pattern full(int64_t queries, int64_t keys);
  /// Each query sees itself and all earlier keys: j <= i.
  static Pattern causal(int64_t length);
  /// A causal pattern that is shifted so that the last query sees every key.
  static Pattern causal(int64_t queries, int64_t keys);
  /// Each query sees the last `width` keys, itself included: 0 <= i - j < width.
  static Pattern window(int64_t length, int64_t width);
  /// Each query sees its neighbours on both sides: i - before <= j <= i + after.
  static Pattern band(int64_t length, int64_t before, int64_t after);
  /// A window of `width` keys that lie `dilation` apart: j = i - n × dilation, for 0 <= n < width.
  static Pattern dilated_window(int64_t length, int64_t width, int64_t dilation);
  /// A band of keys that lie `dilation` apart: j = i + n × dilation, for -before <= n <= after.
  static Pattern dilated_band(int64_t length, int64_t before, int64_t after, int64_t dilation);
  /// Every query sees the first `count` keys.
  static Pattern prefix(int64_t length, int64_t count);
  /// A prefix with its own count for each sequence. `counts` has the shape [batch...].
  static Pattern prefix(int64_t length, const Tensor& counts);
  /// Each row of blocks sees `count` blocks, which `Layout::random` draws.
  static Pattern random_blocks(int64_t length, int64_t count, int block_size, uint64_t seed);
  /// A global token sees every key and is seen by every query. `is_global` marks those tokens, and
  /// is a boolean tensor [batch..., length].
  static Pattern global(const Tensor& is_global);
  /// Tokens with equal ids see each other. `ids` is [batch..., length], and a negative id marks
  /// padding.
  static Pattern segments(const Tensor& ids);
  /// Tokens of the same document see each other. The documents lie end to end in one sequence.
  static Pattern documents(const std::vector<int64_t>& lengths);
  /// Hides the padding at the end of each sequence: both i and j must be below that sequence's
  /// entry in `lengths`, which has the shape [batch...].
  static Pattern padded(const Tensor& lengths, int64_t length);
  /// Hides padding in cross-attention, where queries and keys have lengths of their own.
  static Pattern padded(const Tensor& query_lengths, const Tensor& key_lengths, int64_t queries,
                        int64_t keys);
  /// Shows the true entries of a boolean tensor [batch..., queries, keys]. A CUDA tensor is read
  /// on the GPU, without a wait.
  static Pattern from_mask(const Tensor& visible);
  /// Shows the pairs for which the expression that `sees` returns is true. `shape` is
  /// [batch..., heads, queries, keys] or [queries, keys]. The function is called once, right away,
  /// and the tensors that it looks up are copied. A GPU plans the pattern without the host's help.
  static Pattern from_function(const Shape& shape,
                               const std::function<Expr(const AttentionPair&)>& sees);
  /// Gives each query its own blocks of keys. `blocks` holds integers, [batch..., heads, queries,
  /// count] or [queries, count], and entry n shows the keys from n × block_size up to (n + 1) ×
  /// block_size. The order is free, a negative entry shows nothing, and a repeated one counts once.
  /// An entry beyond the last block is a bad index, as in `embedding`. The entries are copied.
  static Pattern selected(const Tensor& blocks, int64_t block_size, int64_t keys);
  /// For tokens that lie row-major on a grid of 1 to 3 axes. Each sees a box of `window` that
  /// starts window / 2 before it, moved inwards at the borders so that it keeps its size.
  static Pattern neighborhood(const Shape& grid, const Shape& window,
                              const NeighborhoodOptions& options = {});
  /// Shows the pairs for which `sees(i, j)` holds. It is called right away, once for each pair.
  static Pattern from_predicate(int64_t queries, int64_t keys,
                                const std::function<bool(int64_t, int64_t)>& sees);

  /// Whether this is a pattern at all; a default-constructed one is not.
  bool defined() const { return impl_ != nullptr; }
  /// The pattern's shape, [batch..., queries, keys].
  Shape shape() const;
  /// Keeps only the rows of the last `count` queries, as decoding needs them.
  Pattern last_queries(int64_t count) const;
  /// The same for sequences of unequal `lengths`, [batch...]. Each gets the rows of its own last
  /// `count` tokens, and no key beyond its end. If it has fewer tokens, its first rows show
  /// nothing. The lengths are copied, and those of a CUDA tensor stay on the GPU.
  Pattern last_queries_at(int64_t count, const Tensor& lengths) const;
  /// The layout of the blocks that hold at least one visible pair.
  Layout layout(int block_size) const;
  /// The pattern as a boolean CPU tensor of `shape()`, in which true means visible.
  Tensor mask() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::PatternNode> impl_;
};

/// Shows the pairs that both patterns show.
Pattern operator&(const Pattern& a, const Pattern& b);
/// Shows the pairs that either pattern shows.
Pattern operator|(const Pattern& a, const Pattern& b);
/// Shows the pairs that the pattern hides.
Pattern operator~(const Pattern& pattern);
/// Prints the shape and draws the first batch entry.
std::ostream& operator<<(std::ostream& out, const Pattern& pattern);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
