#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/pattern.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// A coordinate for each query and each key: a position, a pitch, a time. Their difference, clamped
/// to [lo, hi], picks one of the relation's hi - lo + 1 rows of the table.
///
/// Each tensor is [length], or has q's batch axes before that, with or without the heads, each
/// equal or 1.
struct Relation {
  Tensor query{};  ///< integer
  Tensor key{};    ///< integer
  int64_t lo = 0;
  int64_t hi = 0;
  /// Boolean; all true by default. The relation adds nothing to a pair unless both ends are valid.
  std::optional<Tensor> query_valid{};
  std::optional<Tensor> key_valid{};
};

/// Each relation adds q[i] · (its row of the table) to the score of (i, j), without the scale.
struct RelativeEmbeddings {
  /// [rows, d], the relations' rows one after the other. Axes before those broadcast to q's batch
  /// and heads. It learns.
  Tensor table{};
  /// From 1 to 8.
  std::vector<Relation> relations{};
};

/// The score of (i, j) is soft_cap(scale q[i] · k[j]) + bias + relative embeddings + ALiBi.
struct AttentionOptions {
  /// 1 / sqrt(head size) by default.
  std::optional<double> scale{};
  /// A BlksprsTensor or a Tensor of any floating type, [batch..., queries, keys] with batch axes as
  /// a pattern has them. It learns.
  std::optional<AnyTensor> bias{};
  /// Boolean, shaped likewise; true hides a pair.
  std::optional<BlksprsTensor> masked_out{};
  std::optional<RelativeEmbeddings> relative{};
  /// The probability of dropping each attention weight. A seed drops the same on every device.
  double dropout = 0;
  /// [heads], or [batch..., heads]. Subtracts slope × |i + keys - queries - j|. It learns.
  std::optional<Tensor> alibi_slopes{};
  /// soft_cap(x) = cap tanh(x / cap), for a positive cap.
  std::optional<double> soft_cap{};
};

/// softmax(scores) v over the pairs that `pattern` shows, fused: no scores are stored.
///
/// q is [batch..., heads, queries, d], k [batch..., kv heads, keys, d] and v [batch..., kv heads,
/// keys, dv], with any strides; d and dv are at most 256. Each key-value head serves heads / kv
/// heads neighbouring heads. A query that sees no key gives zeros. The result keeps q's order of
/// heads and queries in memory, so merging its heads again needs no copy.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                 const AttentionOptions& options = {});

/// The same for sparse q, k and v, whose absent blocks are zeros and hide nothing. The result has
/// the blocks of `out`, or by default those of the product of the pattern's layout and v's.
BlksprsTensor attention(const BlksprsTensor& q, const BlksprsTensor& k, const BlksprsTensor& v,
                        const Pattern& pattern, const AttentionOptions& options = {},
                        const Layout& out = {});

/// The dense form, written into `out`. As an in-place op it is never recorded.
void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Pattern& pattern, const AttentionOptions& options = {});

/// What `attention_with_log_sum_exp` gives.
struct AttentionResults {
  Tensor out;
  /// Of each query's scores, [batch..., heads, queries], in f32 or f64; -∞ if it sees nothing.
  Tensor log_sum_exp;
};
/// Gradients flow through both results, so attention over parts of the keys can be merged.
AttentionResults attention_with_log_sum_exp(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Pattern& pattern,
                                            const AttentionOptions& options = {});

/// softmax(scores) before dropout, [batch..., heads, queries, keys], on the blocks of
/// `pattern.layout(block_size)`. It is composed of sparse ops, and meant for inspection.
BlksprsTensor attention_weights(const Tensor& q, const Tensor& k, const Pattern& pattern,
                                const AttentionOptions& options = {}, int block_size = 16);

/// The slopes of Press, Smith and Lewis (2022): for a power of two, 2^(-8 h / heads) from h = 1 on.
Tensor alibi_slopes(int64_t heads, Device device = Device::cpu());

}  // namespace blksprs

#pragma GCC visibility pop
