// A GPT's blocks, for each kind of attention.
#pragma once

#include <string>

#include "blksprs/blksprs.hpp"

namespace char_lm {

using namespace blksprs;

struct GptShape {
  int64_t layers = 4;
  int64_t heads = 4;
  int64_t width = 128;
  int64_t context = 64;
  /// How far back a token sees, itself included; 0 for no limit.
  int64_t window = 0;
  double dropout = 0;
  /// "dense", "moba" or "nsa". Under the last two a token sees `blocks` blocks of `block_size`.
  std::string attention = "dense";
  int64_t block_size = 8;
  int64_t blocks = 4;
};

inline nn::TransformerBlock transformer_block(const GptShape& shape) {
  nn::TransformerBlock block(shape.width, shape.heads, {.bias = false, .dropout = shape.dropout});
  if (shape.attention == "moba") {
    block.attention.select = [size = shape.block_size, count = shape.blocks](
                                 const Tensor& q, const Tensor& k, const Tensor& lengths) {
      return moba_pattern(q, k, size, count, lengths);
    };
  }
  return block;
}

/// A TransformerBlock with native sparse attention, whose heads all choose together.
class NsaBlock : public nn::Module {
 public:
  explicit NsaBlock(const GptShape& shape)
      : attention(add_module(
            "attention", nn::NativeSparseAttention(shape.width, shape.heads, options_for(shape)))),
        up(add_module("up", nn::Linear(shape.width, 4 * shape.width, {.bias = false}))),
        down(add_module("down", nn::Linear(4 * shape.width, shape.width, {.bias = false}))),
        attention_norm_(add_module("attention_norm", nn::LayerNorm(shape.width, {.bias = false}))),
        mlp_norm_(add_module("mlp_norm", nn::LayerNorm(shape.width, {.bias = false}))),
        dropout_(add_module("dropout", nn::Dropout(shape.dropout))) {}

  /// With or without a cache. The attention makes its own patterns.
  Tensor operator()(const Tensor& x, const Pattern& /*unused*/, auto&... cache) const {
    const Tensor y = x + dropout_(attention(attention_norm_(x), cache...));
    return y + dropout_(down(gelu(up(mlp_norm_(y)))));
  }

  nn::NativeSparseAttention& attention;
  nn::Linear& up;
  nn::Linear& down;

 private:
  /// The stretches that are compressed relate to a block as in the paper.
  static nn::NativeSparseAttentionOptions options_for(const GptShape& shape) {
    return {.bias = false,
            .kv_heads = 1,
            .compression_length = shape.block_size / 2,
            .compression_stride = shape.block_size / 4,
            .block_size = shape.block_size,
            .count = shape.blocks,
            .window = shape.window > 0 ? shape.window : 2 * shape.block_size};
  }

  nn::LayerNorm& attention_norm_;
  nn::LayerNorm& mlp_norm_;
  nn::Dropout& dropout_;
};

}  // namespace char_lm
