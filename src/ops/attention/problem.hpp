// From attention's arguments to what its kernels take.
#pragma once

#include <string_view>

#include "blksprs/ops/attention.hpp"
#include "core/kernels/attention/attention.hpp"

namespace blksprs {

/// What gradients flow to. The bias and the sinks may be undefined.
struct AttentionOperands {
  std::vector<Tensor> list() const {
    std::vector<Tensor> all{q, k, v, bias.values(), sinks};
    all.insert(all.end(), tables.begin(), tables.end());
    return all;
  }
  Shape result_shape() const;

  /// In the caller's shapes, after Autocast.
  Tensor q;
  Tensor k;
  Tensor v;
  // As in ScoreFunction.
  AnyTensor bias{};
  Tensor sinks{};
  std::vector<Tensor> tables{};
};

struct PreparedAttention {
  AttentionOperands operands;
  /// Over the same memory, outside any graph. Its extents may be 0.
  AttentionProblem problem;
};

/// Where the scores of a call lie among more of them, which the options describe.
struct ScorePart {
  /// [batch..., heads, length, length].
  Shape whole;
  int64_t first_head = 0;
  // Integer vectors, or undefined if the call has all tokens. They become tables of the score.
  /// For each query its position, and its row of q.
  Tensor queries{};
  Tensor rows{};
  /// For each key its position.
  Tensor keys{};
};

/// Checks every argument. If there are `lengths`, each sequence's queries end there.
PreparedAttention prepare_attention(std::string_view op, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Pattern& pattern,
                                    const AttentionOptions& options, const Tensor& lengths = {},
                                    const ScorePart* part = nullptr);

/// What backward adds the gradients of the score to.
ScoreGradients zeros_for_score(const AttentionProblem& problem, bool sinks_learn);

/// Attention with its log-sum-exp, through which gradients flow only if that is recorded.
AttentionResults recorded_attention(const PreparedAttention& prepared,
                                    const AttentionOptions& options, bool records_log_sum_exp);
AttentionResults recorded_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Pattern& pattern, const AttentionOptions& options,
                                    bool records_log_sum_exp);

/// The default for a sparse result of this shape: the product of the pattern's layout and v's, in
/// which a group of heads shares one of v's.
Layout attention_layout(const Pattern& pattern, const Shape& result, const Layout& v);

/// Checks the shapes of q, k and v.
void check_heads(std::string_view op, const Tensor& q, const Tensor& k, const Tensor& v);

/// Checks that a tensor has an entry for each pair. A dense one may have one row, or one column.
void check_fits_scores(std::string_view op, std::string_view name, const AnyTensor& x,
                       const Shape& scores, Device device);

/// q or k in the compute type, with zeros for NaN and infinity. As a factor in a product it keeps
/// those from the gradient of the other factor, where hidden pairs would give 0 × NaN.
Tensor finite_part(const Tensor& x);

/// The block in which each of q's queries lies, in i32. They are the last of `keys` tokens.
Tensor blocks_of_queries(const Tensor& q, int64_t keys, int64_t block_size);

/// [batch, heads, length, size].
Shape four_axes(const Shape& shape);
Tensor as_four_axes(const Tensor& x);
/// A tensor like x of those axes, `size` wide, whose heads and positions lie in memory in the order
/// of x's.
Tensor allocate_in_order_of(const Tensor& x, int64_t size);

}  // namespace blksprs
