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
  /// If this is not 0, each MLP is a mixture of so many, of which a token takes two.
  int64_t experts = 0;
};

inline void choose_blocks_if_asked(nn::MultiHeadAttention& attention, const GptShape& shape) {
  if (shape.attention != "moba") return;
  attention.select = [size = shape.block_size, count = shape.blocks](
                         const Tensor& q, const Tensor& k, const Tensor& lengths) {
    return moba_pattern(q, k, size, count, lengths);
  };
}

inline nn::TransformerBlock transformer_block(const GptShape& shape) {
  nn::TransformerBlock block(shape.width, shape.heads, {.bias = false, .dropout = shape.dropout});
  choose_blocks_if_asked(block.attention, shape);
  return block;
}

inline nn::MultiHeadAttention multi_head_attention(const GptShape& shape) {
  nn::MultiHeadAttention attention(shape.width, shape.heads,
                                   {.bias = false, .dropout = shape.dropout});
  choose_blocks_if_asked(attention, shape);
  return attention;
}

/// Its heads all choose together, and the stretches that are compressed relate to a block as in the
/// paper.
inline nn::NativeSparseAttention native_sparse_attention(const GptShape& shape) {
  return {shape.width,
          shape.heads,
          {.bias = false,
           .kv_heads = 1,
           .compression_length = shape.block_size / 2,
           .compression_stride = shape.block_size / 4,
           .block_size = shape.block_size,
           .count = shape.blocks,
           .window = shape.window > 0 ? shape.window : 2 * shape.block_size}};
}

/// A TransformerBlock with another attention, or with experts in place of `up` and `down`.
template <class Attention>
class ComposedBlock : public nn::Module {
 public:
  ComposedBlock(const GptShape& shape, Attention layer)
      : attention(add_module("attention", std::move(layer))),
        attention_norm_(add_module("attention_norm", nn::LayerNorm(shape.width, {.bias = false}))),
        mlp_norm_(add_module("mlp_norm", nn::LayerNorm(shape.width, {.bias = false}))),
        dropout_(add_module("dropout", nn::Dropout(shape.dropout))) {
    if (shape.experts > 0) {
      // Two experts of this size take about as long as the one MLP.
      experts = &add_module(
          "experts",
          nn::MixtureOfExperts(shape.width, (shape.width * 4 + 23) / 24 * 8, {shape.experts}));
    } else {
      up = &add_module("up", nn::Linear(shape.width, 4 * shape.width, {.bias = false}));
      down = &add_module("down", nn::Linear(4 * shape.width, shape.width, {.bias = false}));
    }
  }

  /// `last` is a cache, or attention's options.
  template <class Last>
  Tensor operator()(const Tensor& x, const Pattern& pattern, Last& last) const {
    Tensor y = attention_norm_(x);
    if constexpr (!std::is_same_v<Attention, nn::NativeSparseAttention>) {
      y = attention(y, pattern, last);
    } else if constexpr (std::is_same_v<Last, nn::KeyValueCache>) {
      y = attention(y, last);  // it makes its own patterns
    } else {
      y = attention(y);
    }
    y = x + dropout_(y);
    const Tensor normed = mlp_norm_(y);
    return y + dropout_(experts != nullptr ? (*experts)(normed) : (*down)(gelu((*up)(normed))));
  }

  Attention& attention;
  nn::Linear* up = nullptr;
  nn::Linear* down = nullptr;
  nn::MixtureOfExperts* experts = nullptr;

 private:
  nn::LayerNorm& attention_norm_;
  nn::LayerNorm& mlp_norm_;
  nn::Dropout& dropout_;
};

}  // namespace char_lm
