#pragma once

#include <functional>
#include <optional>

#include "blksprs/nn/key_value_cache.hpp"
#include "blksprs/nn/layers.hpp"
#include "blksprs/ops/attention.hpp"
#include "blksprs/ops/pages.hpp"
#include "blksprs/ops/rotary.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// The settings of a MultiHeadAttention.
struct MultiHeadAttentionOptions {
  /// Whether both projections add a learned bias.
  bool bias = true;
  /// The probability of dropping an attention weight while training.
  double dropout = 0;
  /// The number of key-value heads, which must divide the number of heads. By default they are
  /// equal.
  std::optional<int64_t> kv_heads{};
  /// If this is set, q and k get rotary position embeddings.
  std::optional<RotaryOptions> rotary{};
  /// The size of each head. By default the heads divide the width among them.
  std::optional<int64_t> head_size{};
  /// If this is set, it replaces `bias` for the projection of the merged heads.
  std::optional<bool> output_bias{};
  /// If this is set, each head of q and of k passes an RMSNorm, before the rotary embeddings.
  std::optional<RMSNormOptions> head_norms{};
};

/// A self-attention layer. It projects its input to q, k and v, applies `attention`, and projects
/// the result.
class MultiHeadAttention : public Module {
 public:
  /// Makes a layer for vectors of `width` elements. Without a `head_size`, `heads` must divide it.
  MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options = {});
  /// Attends within x, [batch..., length, width], and returns the same shape. The options go to
  /// `attention`. A dropout among them replaces the layer's own, and also acts only in training.
  Tensor operator()(const Tensor& x, const Pattern& pattern,
                    const AttentionOptions& options = {}) const;
  /// Decodes: x continues the positions in the cache, and its keys and values are added to it. The
  /// pattern must cover x's queries and all the keys, including x's own.
  Tensor operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache,
                    const AttentionOptions& options = {}) const;
  /// Decodes through pages: x, [batch, count, width], holds each sequence's last tokens, and their
  /// keys and values are written to the pages. Their lengths must count those tokens already.
  Tensor operator()(const Tensor& x, const Pattern& pattern, const KeyPages& pages,
                    const AttentionOptions& options = {}) const;

  /// Makes the rotary embeddings take these frequencies, as `rotary` does. They become a buffer
  /// that is not saved.
  void set_rotary_frequencies(const Tensor& frequencies);

  Linear& qkv;     ///< The projection that gives q, k and v side by side.
  Linear& output;  ///< The projection of the merged heads.
  /// If this is set, each call makes a pattern from its q and k, such as `moba_pattern`. A pair is
  /// then visible only if that pattern shows it too. `lengths` are those of the pages, or
  /// undefined.
  std::function<Pattern(const Tensor& q, const Tensor& k, const Tensor& lengths)> select{};
  RMSNorm* q_norm = nullptr;  ///< The norm of q's heads, or null if there is none.
  RMSNorm* k_norm = nullptr;  ///< The norm of k's heads, or null if there is none.

 private:
  Tensor attend(const Tensor& x, const Pattern& pattern, KeyValueCache* cache,
                const KeyPages* pages, AttentionOptions options) const;

  int64_t heads_;
  MultiHeadAttentionOptions options_;
  Tensor frequencies_;
};

/// The settings of a TransformerBlock.
struct TransformerBlockOptions {
  /// Whether the projections and norms add a learned bias.
  bool bias = true;
  /// The probability of dropout while training, on the attention weights and on the results of both
  /// branches.
  double dropout = 0;
  /// How many times as wide as the block its hidden layer is.
  int64_t expansion = 4;
  /// The number of key-value heads, which must divide the number of heads. By default they are
  /// equal.
  std::optional<int64_t> kv_heads{};
  /// If this is set, q and k get rotary position embeddings.
  std::optional<RotaryOptions> rotary{};
};

/// One layer of a transformer, with a norm before each of its two branches. It computes
/// `y = x + attention(norm(x))`, and then `y + down(gelu(up(norm(y))))`.
class TransformerBlock : public Module {
 public:
  /// Makes a block for vectors of `width` elements. `heads` must divide the width.
  TransformerBlock(int64_t width, int64_t heads, const TransformerBlockOptions& options = {});
  /// Transforms x, [batch..., length, width], and returns the same shape. The options go to the
  /// block's MultiHeadAttention.
  Tensor operator()(const Tensor& x, const Pattern& pattern,
                    const AttentionOptions& options = {}) const;
  /// Decodes through a cache, as MultiHeadAttention does.
  Tensor operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache,
                    const AttentionOptions& options = {}) const;
  /// Decodes through pages, as MultiHeadAttention does.
  Tensor operator()(const Tensor& x, const Pattern& pattern, const KeyPages& pages,
                    const AttentionOptions& options = {}) const;

  LayerNorm& attention_norm;      ///< The norm before attention.
  MultiHeadAttention& attention;  ///< The first branch.
  LayerNorm& mlp_norm;            ///< The norm before the second branch.
  Linear& up;                     ///< The projection to the hidden layer.
  Linear& down;                   ///< The projection back from the hidden layer.
  Dropout& dropout;               ///< The dropout on each branch's result.
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
