#pragma once

#include <optional>

#include "blksprs/nn/key_value_cache.hpp"
#include "blksprs/nn/layers.hpp"
#include "blksprs/ops/rotary.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// The settings of a MultiHeadAttention.
struct MultiHeadAttentionOptions {
  bool bias = true;
  double dropout = 0;  ///< on the attention weights, while training
  /// Key-value heads, which divide the heads; as many by default.
  std::optional<int64_t> kv_heads{};
  /// Turns q and k by their positions.
  std::optional<RotaryOptions> rotary{};
};

/// Self-attention: one projection to q, k and v, fused attention, and an output projection.
class MultiHeadAttention : public Module {
 public:
  MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options = {});
  /// x is [batch..., length, width].
  Tensor operator()(const Tensor& x, const Pattern& pattern) const;
  /// For decoding: x continues the cached positions, and joins them. The pattern is for x's queries
  /// and all the keys, x's included.
  Tensor operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache) const;

  /// The projections; the first gives q, k and v side by side.
  Linear& qkv;
  Linear& output;

 private:
  Tensor attend(const Tensor& x, const Pattern& pattern, KeyValueCache* cache) const;

  int64_t heads_;
  MultiHeadAttentionOptions options_;
};

/// The settings of a TransformerBlock.
struct TransformerBlockOptions {
  bool bias = true;
  double dropout = 0;     ///< on the attention weights and on both branches' results
  int64_t expansion = 4;  ///< the hidden layer's width over the block's
  // As for MultiHeadAttention.
  std::optional<int64_t> kv_heads{};
  std::optional<RotaryOptions> rotary{};
};

/// A pre-norm block: x + attention(norm(x)), then x + down(gelu(up(norm(x)))).
class TransformerBlock : public Module {
 public:
  TransformerBlock(int64_t width, int64_t heads, const TransformerBlockOptions& options = {});
  /// x is [batch..., length, width].
  Tensor operator()(const Tensor& x, const Pattern& pattern) const;
  /// For decoding, as for MultiHeadAttention.
  Tensor operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache) const;

  /// The parts, in the order of their use.
  LayerNorm& attention_norm;
  MultiHeadAttention& attention;
  LayerNorm& mlp_norm;
  Linear& up;
  Linear& down;
  Dropout& dropout;
};

}  // namespace blksprs::nn

#pragma GCC visibility pop
