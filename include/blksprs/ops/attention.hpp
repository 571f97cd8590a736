#pragma once

#include <optional>

#include "blksprs/pattern.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

struct AttentionOptions {
  /// Multiplies the scores; 1 / sqrt(head size) by default.
  std::optional<double> scale{};
  /// The probability of dropping each attention weight. A seed drops the same on every device.
  double dropout = 0;
};

/// softmax(scale q kᵀ) v over the pairs that `pattern` shows, fused: no scores are stored.
///
/// q is [batch..., heads, queries, d], k [batch..., heads, keys, d] and v [batch..., heads, keys,
/// dv], with any strides; d and dv are at most 256. A query that sees no key gives zeros. The
/// result keeps q's order of heads and queries in memory, so merging its heads again needs no copy.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
                 const AttentionOptions& options = {});

/// The same, written into `out`. As an in-place op it is never recorded.
void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Pattern& pattern, const AttentionOptions& options = {});

}  // namespace blksprs
