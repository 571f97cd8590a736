// From attention's arguments to what its kernels take.
#pragma once

#include <string_view>

#include "blksprs/ops/attention.hpp"
#include "core/kernels/attention/attention.hpp"

namespace blksprs {

/// What gradients flow to. Those after v may be undefined.
struct AttentionOperands {
  std::vector<Tensor> list() const { return {q, k, v, bias.values(), products, slopes}; }

  /// In the caller's shapes, after Autocast.
  Tensor q;
  Tensor k;
  Tensor v;
  // As in ScoreTerms.
  AnyTensor bias{};
  Tensor products{};
  Tensor slopes{};
};

struct PreparedAttention {
  AttentionOperands operands;
  /// Over the same memory, outside any graph. Its extents may be 0.
  AttentionProblem problem;
};

/// Checks every argument.
PreparedAttention prepare_attention(std::string_view op, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Pattern& pattern,
                                    const AttentionOptions& options);

/// q or k in the compute type, with zeros for NaN and infinity. As a factor in a product it keeps
/// those from the gradient of the other factor, where hidden pairs would give 0 × NaN.
Tensor finite_part(const Tensor& x);

/// [batch, heads, length, size].
Shape four_axes(const Shape& shape);

}  // namespace blksprs
