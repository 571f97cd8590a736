// A Pattern's expression tree.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "blksprs/pattern.hpp"
#include "core/intervals.hpp"
#include "core/strided_loop.hpp"

namespace blksprs {

using detail::PatternNode;

/// lowest <= j - i <= highest.
struct BandTerm {
  int64_t lowest;
  int64_t highest;
};

/// i and j have the same id, which is not negative.
struct SegmentTerm {
  /// Neighbouring keys with one id.
  struct Run {
    int64_t batch;
    int64_t id;
    Interval keys;
  };

  std::vector<int64_t> query_ids;  // [batch, queries]
  std::vector<int64_t> key_ids;    // [batch, keys]
  std::vector<Run> runs;           // by batch, id and position

  Intervals keys_with(int64_t batch, int64_t id) const;
};

/// The pair's block is present.
struct LayoutTerm {
  Layout layout;
};

/// The pair's bit is set.
struct BitmapTerm {
  int64_t words_per_row;
  std::vector<uint64_t> words;  // [batch * queries, words_per_row]

  std::span<const uint64_t> row(int64_t index) const {
    return std::span(words).subspan(index * words_per_row, words_per_row);
  }
};

struct NotTerm {
  std::shared_ptr<const PatternNode> operand;
};

/// `&` or `|`. Each side has a map from this node's batch index to its own.
struct BinaryTerm {
  struct Side {
    std::shared_ptr<const PatternNode> node;
    BatchMap batch;
  };

  bool is_union;
  Side left;
  Side right;
};

struct detail::PatternNode {
  using Term = std::variant<BandTerm, SegmentTerm, LayoutTerm, BitmapTerm, NotTerm, BinaryTerm>;

  /// The key of cached plans. Bands, and combinations of the same operands, share one.
  int64_t id;
  Shape batch;
  /// Whether `batch` may lack the heads axis.
  bool per_sequence;
  int64_t queries;
  int64_t keys;
  Term term;
};

/// Throws if the pattern is undefined.
const PatternNode& node_of(const Pattern& pattern);

/// Throws unless the pattern fits `scores`, [batch..., queries, keys] with the heads among the
/// batch axes. Returns the map from a flat index over those axes to the pattern's.
BatchMap check_pattern_fits(std::string_view op, const Pattern& pattern, const Shape& scores);

/// The definition of a pattern: the keys that one query sees. Tile plans do not use it, so that
/// the CPU kernels and `Pattern::mask`, which do, can catch their mistakes.
Intervals visible_keys(const PatternNode& node, int64_t batch, int64_t query);

/// Joins lambdas into one visitor of a term.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace blksprs
