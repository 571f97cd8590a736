#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/expr.hpp"
#include "blksprs/pattern.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup attention_ops Attention
/// Attention runs as one fused op that stores no scores. Below, i is a query's position, j is a
/// key's, and d is the head size.
/// @{

/// Gives each query and each key a coordinate, such as a position, a pitch or a time. The
/// difference of two coordinates, clamped to [lo, hi], picks one of the hi - lo + 1 rows that the
/// relation has in the table of RelativeEmbeddings.
///
/// Each tensor has the shape [length]. It may have q's batch axes before that, with or without the
/// heads, and each of those has q's extent or 1.
struct Relation {
  Tensor query{};  ///< The integer coordinate of each query.
  Tensor key{};    ///< The integer coordinate of each key.
  int64_t lo = 0;  ///< The smallest difference that has a row of its own.
  int64_t hi = 0;  ///< The largest difference that has a row of its own.
  /// A boolean for each query, all true by default. Where it is false, the relation adds nothing.
  std::optional<Tensor> query_valid{};
  /// A boolean for each key, all true by default. Where it is false, the relation adds nothing.
  std::optional<Tensor> key_valid{};
};

/// Learned vectors that make a score depend on how far apart a query and a key are. Each relation
/// picks a row of the table for the pair (i, j), and adds the dot product of q[i] and that row to
/// the score. The scale does not apply to it.
struct RelativeEmbeddings {
  /// The vectors, [rows, d], with the relations' rows one after the other. Any axes before those
  /// broadcast to q's batch and heads. The table gets a gradient.
  Tensor table{};
  /// The relations, of which there must be 1 to 8.
  std::vector<Relation> relations{};
};

class SequenceDivision;

/// The settings of `attention`, which can all be combined. The score of the pair (i, j) is
/// `soft_cap(scale × q[i] · k[j]) + bias + relative embeddings + ALiBi`, and `score` may then
/// change that.
struct AttentionOptions {
  /// The factor on each dot product. The default is 1 / sqrt(d).
  std::optional<double> scale{};
  /// A term for each score, which gets a gradient. It is a BlksprsTensor or a Tensor of any
  /// floating type, [batch..., queries, keys], with batch axes as a Pattern has them.
  std::optional<AnyTensor> bias{};
  /// A boolean mask, shaped like the bias, in which true hides a pair.
  std::optional<BlksprsTensor> masked_out{};
  /// Learned terms that depend on the distance between the query and the key.
  std::optional<RelativeEmbeddings> relative{};
  /// The probability of dropping each attention weight, which is exact to 2⁻¹⁶. A seed drops the
  /// same weights on every device.
  double dropout = 0;
  /// The slopes of ALiBi, a penalty that grows with distance, as [heads] or [batch..., heads]. Each
  /// score loses `slope × |i + keys - queries - j|`. The slopes get a gradient.
  std::optional<Tensor> alibi_slopes{};
  /// A positive bound on the scaled dot products. Each such x becomes cap × tanh(x / cap).
  std::optional<double> soft_cap{};
  /// Your own function, which returns the pair's new score. It is called once in each call of
  /// attention, and every floating tensor that it looks up gets a gradient. Hidden pairs do not
  /// count, whatever it would give for them.
  std::function<Expr(const AttentionPair&)> score{};
  /// One more score in each row's softmax, whose value is zero, as [heads] or [batch..., heads]. It
  /// bypasses the scale, `score` and dropout, counts in the log-sum-exp, and gets a gradient.
  std::optional<Tensor> sinks{};
  /// If this is false, the scores themselves weigh the values, as in sigmoid attention. There are
  /// then no sinks, and there is no log-sum-exp.
  bool softmax = true;
  /// If this is set, q, k and v hold only this process's tokens of a longer sequence, and so does
  /// the result. The pattern and the other options describe the whole sequence.
  const SequenceDivision* division = nullptr;
};

/// What attention and the layers ask of a sequence that is divided among processes.
/// `distributed::DividedSequence` is one.
class SequenceDivision {
 public:
  /// Makes a pattern from some heads of q and k, which have all their tokens.
  using Select = std::function<Pattern(const Tensor& q, const Tensor& k)>;

  /// Ends the division.
  virtual ~SequenceDivision() = default;
  /// The number of tokens in the whole sequence.
  virtual int64_t length() const = 0;
  /// Where this process's tokens stand in it, in i64.
  virtual Tensor positions(Device device) const = 0;
  /// Computes attention for this process's tokens. If `select` is set, a pair is visible only if
  /// its pattern shows it too.
  virtual Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                        const AttentionOptions& options, const Select& select) const = 0;
};

/// Computes softmax(scores) v over the pairs that `pattern` shows, without storing the scores.
///
/// q is [batch..., heads, queries, d], k is [batch..., kv heads, keys, d] and v is
/// [batch..., kv heads, keys, dv]. They may have any strides, and d and dv are at most 576. There
/// may be fewer key-value heads (kv heads) than heads; each then serves an equal group of
/// neighbouring heads. A query that sees no key gives zeros. The result keeps q's order of heads
/// and queries in memory, so merging its heads again needs no copy.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                 const AttentionOptions& options = {});

/// Computes attention for sparse q, k and v, whose absent blocks are zeros and hide nothing. The
/// result has the blocks of `out`. By default it has those of the product of the pattern's layout
/// and v's.
BlksprsTensor attention(const BlksprsTensor& q, const BlksprsTensor& k, const BlksprsTensor& v,
                        const Pattern& pattern, const AttentionOptions& options = {},
                        const Layout& out = {});

/// Writes the result of dense attention into `out`. As an in-place op, it is never recorded for
/// backward.
void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Pattern& pattern, const AttentionOptions& options = {});

/// What `attention_with_log_sum_exp` gives.
struct AttentionResults {
  /// The result of attention.
  Tensor out;
  /// The logarithm of each query's sum of exp(score), [batch..., heads, queries], in f32 or f64. It
  /// is -∞ for a query that sees nothing.
  Tensor log_sum_exp;
};
/// Computes attention, and also the logarithm of each query's softmax denominator. Gradients flow
/// through both results, so results over separate parts of the keys can be merged.
AttentionResults attention_with_log_sum_exp(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Pattern& pattern,
                                            const AttentionOptions& options = {});

/// Returns the weight of each pair before dropout, for inspection. They have the shape
/// [batch..., heads, queries, keys] and the blocks of `pattern.layout(block_size)`. This op is
/// composed of sparse ops, and is not fused.
BlksprsTensor attention_weights(const Tensor& q, const Tensor& k, const Pattern& pattern,
                                const AttentionOptions& options = {}, int block_size = 16);

/// Adds the kernels of a call of attention to the cache, as `precompile_kernels` does for calls
/// without a score of their own. It needs no GPU, so small CPU tensors may stand in for the real
/// ones. They must have the real types and head sizes, and the same ones must require a gradient.
void precompile_attention(std::string_view architecture, const Tensor& q, const Tensor& k,
                          const Tensor& v, const AttentionOptions& options,
                          const std::function<bool(std::string_view name)>& wanted = {});

/// The usual ALiBi slopes, from Press, Smith and Lewis (2022). If `heads` is a power of two, head h
/// has the slope 2^(-8 h / heads), counting from h = 1.
Tensor alibi_slopes(int64_t heads, Device device = Device::cpu());

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
