#include "blksprs/nn/transformer.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/fused_layers.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "nn/self_attention.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kAttention = "MultiHeadAttention";

/// The width of q, k and v together, after checking the arguments.
int64_t projected_width(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options) {
  const int64_t kv_heads = checked_kv_heads(kAttention, width, heads, options.kv_heads);
  check_probability(kAttention, "dropout", options.dropout);
  return (heads + 2 * kv_heads) * (width / heads);
}

NormedSum add_and_norm(const Tensor& x, const Tensor& addend, const LayerNorm& norm) {
  return blksprs::add_and_norm(x, addend, {norm.weight, norm.bias, norm.eps()});
}

/// `arguments` follow x into the block's attention.
template <class... Arguments>
Tensor transformed(const TransformerBlock& block, const Tensor& x, Arguments&... arguments) {
  const auto [stream, normed] = add_and_norm(x, {}, block.attention_norm);
  const Tensor attended = block.dropout(block.attention(normed, arguments...));
  const auto [sum, input] = add_and_norm(stream, attended, block.mlp_norm);
  const LinearWeights up{block.up.weight, block.up.bias};
  const LinearWeights down{block.down.weight, block.down.bias};
  if (block.dropout.is_active()) return sum + block.dropout(gelu_mlp(input, up, down));
  return gelu_mlp(input, up, down, sum);
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads,
                                       const MultiHeadAttentionOptions& options)
    : qkv(add_module(
          "qkv", Linear(width, projected_width(width, heads, options), {.bias = options.bias}))),
      output(add_module("output", Linear(width, width, {.bias = options.bias}))),
      heads_(heads),
      options_(options) {}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Pattern& pattern,
                                      const AttentionOptions& options) const {
  return attend(x, pattern, nullptr, options);
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache,
                                      const AttentionOptions& options) const {
  return all_or_nothing(cache, [&] { return attend(x, pattern, &cache, options); });
}

Tensor MultiHeadAttention::attend(const Tensor& x, const Pattern& pattern, KeyValueCache* cache,
                                  AttentionOptions options) const {
  check_min_rank(kAttention, "x", x, 2);
  const int64_t all_heads = heads_ + 2 * options_.kv_heads.value_or(heads_);
  const Shape split = concatenated(leading(x.shape(), 1), {all_heads, x.size(-1) / heads_});
  const auto [q, k, v] = operands_of(qkv(x).reshape(split), heads_, options_.rotary, cache);
  check_probability(kAttention, "dropout", options.dropout);
  if (options.dropout == 0) options.dropout = options_.dropout;
  if (!is_training()) options.dropout = 0;
  const Tensor mixed = attention(q, k, v, select ? select(q, k) & pattern : pattern, options);
  return output(mixed.transpose(-3, -2).reshape(x.shape()));
}

TransformerBlock::TransformerBlock(int64_t width, int64_t heads,
                                   const TransformerBlockOptions& options)
    : attention_norm(add_module("attention_norm", LayerNorm(width, {.bias = options.bias}))),
      attention(add_module("attention", MultiHeadAttention(width, heads,
                                                           {options.bias, options.dropout,
                                                            options.kv_heads, options.rotary}))),
      mlp_norm(add_module("mlp_norm", LayerNorm(width, {.bias = options.bias}))),
      up(add_module("up", Linear(width, options.expansion * width, {.bias = options.bias}))),
      down(add_module("down", Linear(options.expansion * width, width, {.bias = options.bias}))),
      dropout(add_module("dropout", Dropout(options.dropout))) {}

Tensor TransformerBlock::operator()(const Tensor& x, const Pattern& pattern,
                                    const AttentionOptions& options) const {
  return transformed(*this, x, pattern, options);
}

Tensor TransformerBlock::operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache,
                                    const AttentionOptions& options) const {
  return transformed(*this, x, pattern, cache, options);
}

}  // namespace blksprs::nn
