// A Pattern's expression tree.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "blksprs/pattern.hpp"
#include "core/pattern/excerpt.hpp"
#include "core/pattern/neighborhood.cuh"
#include "core/pattern/segments.hpp"
#include "core/pattern/tiles.cuh"
#include "core/runtime/cache.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

using detail::PatternNode;

class MaskFunction;

/// Positions, rounded up to whole tiles, stay within 32 bits in the kernels.
constexpr int64_t kLongestPattern = int64_t{1} << 30;

/// Patterns are walked recursively, and a shared operand once for each use.
constexpr int64_t kMostPatternTerms = 4096;

/// i and j have the same id, which is not negative.
struct SegmentTerm {
  /// What the host knows of each sequence. With `padding` it is a run of 0 and then one of -1.
  enum class Order { any, ascending, padding };

  std::shared_ptr<const Segments> ids;
  Order order;
};

/// The pair's block is present.
struct LayoutTerm {
  Layout layout;
};

/// The pair's bit is set.
struct BitmapTerm {
  int64_t words_per_row;
  SealedTensor words;  // [batch * queries, words_per_row]
  /// As in PackedMask.
  SealedTensor cells{};

  std::span<const uint64_t> row(int64_t index) const {
    return {static_cast<const uint64_t*>(words.host().data<void>()) + index * words_per_row,
            static_cast<size_t>(words_per_row)};
  }
};

/// The pair's entry in a sparse boolean tensor is stored, and true.
struct FlagTerm {
  Layout layout;
  SealedTensor flags;

  /// The flags of a query in the block at a storage position.
  std::span<const uint8_t> row(int64_t position, int64_t query) const {
    const int64_t size = layout.block_size();
    return {flags.host().data<const uint8_t>() + (position * size + query % size) * size,
            static_cast<size_t>(size)};
  }
};

/// The user's expression is true.
struct FunctionTerm {
  std::shared_ptr<const MaskFunction> function;
};

/// The key's block is among the query's.
struct SelectedTerm {
  int64_t block_size;
  int64_t count;
  /// i32, [batch * queries, count]. Each row ascends without repeats, and is filled up with -1.
  SealedTensor blocks;

  /// Without the filling.
  std::span<const int32_t> row(int64_t index) const;
};

/// Query i stands for the operand's query `first` + i.
struct LastQueriesTerm {
  std::shared_ptr<const PatternNode> operand;
  int64_t first;
};

/// Query i stands for the operand's query `length` - queries + i, if there is one, and sees only
/// keys below its sequence's length.
struct EndingsTerm {
  /// For this node's batch index.
  int64_t length(int64_t index) const { return lengths.host().data<int64_t>()[sequence(index)]; }

  std::shared_ptr<const PatternNode> operand;
  /// From this node's batch index to the operand's, and to an entry of the lengths.
  BatchMap batch;
  BatchMap sequence;
  /// The lengths' axes, as many as this node has.
  Shape sequences;
  /// i64, from 0 to the operand's queries.
  SealedTensor lengths;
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
  using Term = std::variant<BandTerm, SegmentTerm, LayoutTerm, BitmapTerm, FlagTerm, FunctionTerm,
                            SelectedTerm, NeighborhoodTerm, LastQueriesTerm, EndingsTerm,
                            ExcerptTerm, NotTerm, BinaryTerm>;

  /// The key of cached plans. Bands, and combinations of the same operands, share one.
  int64_t id;
  Shape batch;
  /// Whether `batch` may lack the heads axis.
  bool per_sequence;
  int64_t queries;
  int64_t keys;
  Term term;
  /// Set if a term is a function, or has tensors on a GPU. The host then never plans the pattern.
  std::shared_ptr<GpuPlans> gpu_plans{};
  /// This one, and those below it.
  int64_t term_count = 1;
};

/// The first entry of a pattern's description; its operands' ids and parameters follow.
enum PatternKind : int64_t {
  kBandPattern,
  kPrefixPattern,
  kLayoutPattern,
  kNeighborhoodPattern,
  kLastQueriesPattern,
  kNotPattern,
  kAndPattern,
  kOrPattern,
  kRepeatedPattern
};
/// The same for equal descriptions.
int64_t shared_pattern_id(const CacheKey& description);

void check_pattern_lengths(std::string_view op, int64_t queries, int64_t keys);
/// A contiguous copy in i64. A length outside [0, extent] is a bad index, and becomes 0.
Tensor checked_lengths(const char* op, const Tensor& lengths, int64_t extent);
Pattern pattern_of(PatternNode node);
Pattern band_pattern(int64_t queries, int64_t keys, BandTerm band);
/// From i64 ids, [batch..., queries] and [batch..., keys], whose memory it shares. Patterns with
/// a `shared_id` are equal, and share their plans.
Pattern segment_pattern(const Tensor& query_ids, const Tensor& key_ids,
                        SegmentTerm::Order order = SegmentTerm::Order::any,
                        std::optional<int64_t> shared_id = {});
/// The true entries of a sparse boolean tensor, whose memory it shares.
Pattern pattern_of(const BlksprsTensor& flags);

/// Throws if the pattern is undefined.
const PatternNode& node_of(const Pattern& pattern);

/// Calls `visit(node, whether an odd number of `~` stand above it)` for each term that has no
/// operand. An EndingsTerm counts as one, since a selection cannot be taken out of it.
void for_each_leaf(const PatternNode& node,
                   const std::function<void(const PatternNode&, bool)>& visit,
                   bool is_negated = false);

/// Throws unless the pattern fits `scores`, [batch..., queries, keys] with the heads among the
/// batch axes. Returns the map from a flat index over those axes to the pattern's. Its heads
/// may also be `kv_heads`, each of which serves a group.
BatchMap check_pattern_fits(std::string_view op, const Pattern& pattern, const Shape& scores,
                            int64_t kv_heads = 1);

/// A pattern that fits `scores` so, with its entry for a group of heads once for each of them.
Pattern for_each_head(const Pattern& pattern, const Shape& scores);

/// For batch axes `from` that broadcast to `to`, or whose last divides that of `to`.
BatchMap map_to_groups(const Shape& from, const Shape& to);

/// `pattern.layout(block_size)` for a pattern that fits `scores`, with all of their batch axes.
Layout layout_for(std::string_view op, const Pattern& pattern, const Shape& scores, int block_size);

/// The definition of a pattern: the keys that one query sees. Tile plans do not use it, so that
/// the CPU kernels and `Pattern::mask`, which do, can catch their mistakes.
Intervals visible_keys(const PatternNode& node, int64_t batch, int64_t query);

}  // namespace blksprs
