#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <vector>

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

namespace detail {
struct [[gnu::visibility("hidden")]] PatternNode;
}

/// Which keys j each query i sees, element by element. Immutable and cheap to copy.
///
/// A pattern has no batch axes, or as many as the tensors that it is used with, heads included,
/// each equal or 1. `global`, `segments`, `padded` and `prefix` describe sequences and may leave
/// out the heads. Made from CUDA tensors, those four stay on the GPU, and a length out of range is
/// an Error at the next host read.
class Pattern {
 public:
  Pattern() = default;
  /// The layout's present blocks.
  Pattern(const Layout& layout);

  /// Every pair.
  static Pattern full(int64_t queries, int64_t keys);
  /// j <= i.
  static Pattern causal(int64_t length);
  /// Causal, aligned so that the last query sees every key.
  static Pattern causal(int64_t queries, int64_t keys);
  /// 0 <= i - j < width.
  static Pattern window(int64_t length, int64_t width);
  /// i - before <= j <= i + after.
  static Pattern band(int64_t length, int64_t before, int64_t after);
  /// A window of `width` keys that lie `dilation` apart: j = i - n dilation, for 0 <= n < width.
  static Pattern dilated_window(int64_t length, int64_t width, int64_t dilation);
  /// j = i + n dilation, for -before <= n <= after.
  static Pattern dilated_band(int64_t length, int64_t before, int64_t after, int64_t dilation);
  /// j < count. With `| causal` this is a prefix language model's pattern.
  static Pattern prefix(int64_t length, int64_t count);
  /// j < counts[batch...].
  static Pattern prefix(int64_t length, const Tensor& counts);
  /// The blocks of `Layout::random`.
  static Pattern random_blocks(int64_t length, int64_t count, int block_size, uint64_t seed);
  /// i or j is a global token; `is_global` is boolean, [batch..., length].
  static Pattern global(const Tensor& is_global);
  /// i and j have equal ids, [batch..., length]; a negative id is padding.
  static Pattern segments(const Tensor& ids);
  /// i and j lie in the same one of these documents, packed end to end.
  static Pattern documents(const std::vector<int64_t>& lengths);
  /// i, j < lengths[batch...].
  static Pattern padded(const Tensor& lengths, int64_t length);
  /// For cross-attention: i < query_lengths[batch...] and j < key_lengths[batch...].
  static Pattern padded(const Tensor& query_lengths, const Tensor& key_lengths, int64_t queries,
                        int64_t keys);
  /// The true entries of a boolean [batch..., queries, keys].
  static Pattern from_mask(const Tensor& visible);
  /// The pairs for which `sees(i, j)` holds. It is called once for each pair, now.
  static Pattern from_predicate(int64_t queries, int64_t keys,
                                const std::function<bool(int64_t, int64_t)>& sees);

  /// False for a default-constructed one.
  bool defined() const { return impl_ != nullptr; }
  /// [batch..., queries, keys].
  Shape shape() const;
  /// The rows of the last `count` queries alone, as decoding needs them.
  Pattern last_queries(int64_t count) const;
  /// The blocks that hold a visible pair.
  Layout layout(int block_size) const;
  /// A boolean CPU tensor of `shape()`; true is seen.
  Tensor mask() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::PatternNode> impl_;
};

/// The pairs visible in both, in either, or not in the pattern.
Pattern operator&(const Pattern& a, const Pattern& b);
Pattern operator|(const Pattern& a, const Pattern& b);
Pattern operator~(const Pattern& pattern);
/// Prints the shape and draws the first batch entry.
std::ostream& operator<<(std::ostream& out, const Pattern& pattern);

}  // namespace blksprs

#pragma GCC visibility pop
