#include "blksprs/nn/transformer.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/attention.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/checks.hpp"
#include "core/fail.hpp"
#include "core/shapes.hpp"

namespace blksprs::nn {

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads,
                                       const MultiHeadAttentionOptions& options)
    : qkv(add_module("qkv", Linear(width, 3 * width, {.bias = options.bias}))),
      output(add_module("output", Linear(width, width, {.bias = options.bias}))),
      heads_(heads),
      dropout_(options.dropout) {
  if (heads < 1 || width % heads != 0) {
    fail("MultiHeadAttention", "expected heads that divide the width {}, got {}", width, heads);
  }
  check_probability("MultiHeadAttention", "dropout", dropout_);
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Pattern& pattern) const {
  check_min_rank("MultiHeadAttention", "x", x, 2);
  const Shape split = concatenated(leading(x.shape(), 1), {3, heads_, x.size(-1) / heads_});
  std::vector<Tensor> parts = unbind(qkv(x).reshape(split), -3);
  for (Tensor& part : parts) part = part.transpose(-3, -2);  // [batch..., heads, length, size]
  const Tensor mixed =
      attention(parts[0], parts[1], parts[2], pattern, {.dropout = is_training() ? dropout_ : 0});
  return output(mixed.transpose(-3, -2).reshape(x.shape()));
}

TransformerBlock::TransformerBlock(int64_t width, int64_t heads,
                                   const TransformerBlockOptions& options)
    : attention_norm(add_module("attention_norm", LayerNorm(width, {.bias = options.bias}))),
      attention(add_module("attention",
                           MultiHeadAttention(width, heads, {options.bias, options.dropout}))),
      mlp_norm(add_module("mlp_norm", LayerNorm(width, {.bias = options.bias}))),
      up(add_module("up", Linear(width, options.expansion * width, {.bias = options.bias}))),
      down(add_module("down", Linear(options.expansion * width, width, {.bias = options.bias}))),
      dropout(add_module("dropout", Dropout(options.dropout))) {}

Tensor TransformerBlock::operator()(const Tensor& x, const Pattern& pattern) const {
  const Tensor attended = x + dropout(attention(attention_norm(x), pattern));
  return attended + dropout(down(gelu(up(mlp_norm(attended)))));
}

}  // namespace blksprs::nn
