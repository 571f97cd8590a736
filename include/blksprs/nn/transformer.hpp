#pragma once

#include "blksprs/nn/layers.hpp"
#include "blksprs/pattern.hpp"

namespace blksprs::nn {

struct MultiHeadAttentionOptions {
  bool bias = true;
  double dropout = 0;  ///< on the attention weights, while training
};

/// Self-attention: one projection to q, k and v, fused attention, and an output projection.
class MultiHeadAttention : public Module {
 public:
  MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options = {});
  /// x is [batch..., length, width].
  Tensor operator()(const Tensor& x, const Pattern& pattern) const;

  Linear& qkv;
  Linear& output;

 private:
  int64_t heads_;
  double dropout_;
};

struct TransformerBlockOptions {
  bool bias = true;
  double dropout = 0;     ///< on the attention weights and on both branches' results
  int64_t expansion = 4;  ///< the hidden layer's width over the block's
};

/// A pre-norm block: x + attention(norm(x)), then x + down(gelu(up(norm(x)))).
class TransformerBlock : public Module {
 public:
  TransformerBlock(int64_t width, int64_t heads, const TransformerBlockOptions& options = {});
  /// x is [batch..., length, width].
  Tensor operator()(const Tensor& x, const Pattern& pattern) const;

  LayerNorm& attention_norm;
  MultiHeadAttention& attention;
  LayerNorm& mlp_norm;
  Linear& up;
  Linear& down;
  Dropout& dropout;
};

}  // namespace blksprs::nn
