#include "blksprs/nn/transformer.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/fused_layers.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "nn/self_attention.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kAttention = "MultiHeadAttention";

/// The width of q, k and v together, after checking the arguments.
int64_t projected_width(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options) {
  const int64_t kv_heads =
      checked_kv_heads(kAttention, width, heads, options.kv_heads, !options.head_size);
  check_probability(kAttention, "dropout", options.dropout);
  if (options.head_size) check_positive(kAttention, "head_size", *options.head_size);
  return (heads + 2 * kv_heads) * options.head_size.value_or(width / heads);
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
  if (block.up.has_lora() || block.down.has_lora())
    return sum + block.dropout(block.down(gelu(block.up(input))));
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
      output(add_module("output", Linear(heads * options.head_size.value_or(width / heads), width,
                                         {.bias = options.output_bias.value_or(options.bias)}))),
      heads_(heads),
      options_(options) {
  if (!options.head_norms) return;
  const int64_t size = options.head_size.value_or(width / heads);
  q_norm = &add_module("q_norm", RMSNorm(size, *options.head_norms));
  k_norm = &add_module("k_norm", RMSNorm(size, *options.head_norms));
}

void MultiHeadAttention::set_rotary_frequencies(const Tensor& frequencies) {
  if (!options_.rotary) fail(kAttention, "this layer has no rotary embeddings");
  check_floating(kAttention, "frequencies", frequencies);
  const int64_t size = options_.rotary->size.value_or(output.weight.size(1) / heads_);
  check_shape(kAttention, "frequencies", frequencies, {size / 2});
  const Tensor exact = frequencies.detach().to(qkv.weight.device()).to(DType::f64);
  if (frequencies_.defined()) {
    frequencies_.copy_(exact);
  } else {
    frequencies_ =
        add_buffer("frequencies", exact.clone(), {.is_saved = false, .keeps_type = true});
  }
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Pattern& pattern,
                                      const AttentionOptions& options) const {
  return attend(x, pattern, nullptr, nullptr, options);
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache,
                                      const AttentionOptions& options) const {
  return all_or_nothing(cache, [&] { return attend(x, pattern, &cache, nullptr, options); });
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Pattern& pattern,
                                      const KeyPages& pages,
                                      const AttentionOptions& options) const {
  check_defined(kAttention, "x", x);
  if (x.dim() != 3 || x.size(0) != pages.table().size(0)) {
    fail(kAttention, "expected x to be [{}, count, width] for these pages, got {}",
         pages.table().size(0), x.shape());
  }
  return attend(x, pattern, nullptr, &pages, options);
}

Tensor MultiHeadAttention::attend(const Tensor& x, const Pattern& pattern, KeyValueCache* cache,
                                  const KeyPages* pages, AttentionOptions options) const {
  check_min_rank(kAttention, "x", x, 2);
  check_defined(kAttention, "pattern", pattern);
  check_probability(kAttention, "dropout", options.dropout);
  if (options.dropout == 0) options.dropout = options_.dropout;
  if (!is_training()) options.dropout = 0;
  const Shape tokens = leading(x.shape(), 1);
  const int64_t size = options_.head_size.value_or(x.size(-1) / heads_);
  const int64_t all_heads = heads_ + 2 * options_.kv_heads.value_or(heads_);
  const SequenceDivision* division = options.division;
  const Tensor positions = division != nullptr ? division->positions(x.device()) : Tensor();
  if (division != nullptr && (cache != nullptr || pages != nullptr))
    fail(kAttention, "a divided sequence cannot be decoded through a cache");
  if (division != nullptr && positions.numel() != tokens.back())
    fail(kAttention, "expected this process's {} tokens, got {}", positions.numel(), x.shape());
  const auto [q, k, v] =
      operands_of(qkv(x).reshape(concatenated(tokens, {all_heads, size})), heads_,
                  {options_.rotary, frequencies_, q_norm, k_norm, positions}, cache, pages);
  const auto merged = [&](const Tensor& mixed) {
    return output(mixed.transpose(-3, -2).reshape(concatenated(tokens, {heads_ * size})));
  };
  if (division != nullptr) {
    SequenceDivision::Select choose;
    if (select) choose = [&](const Tensor& a, const Tensor& b) { return select(a, b, {}); };
    return merged(division->attend(q, k, v, pattern, options, choose));
  }
  Pattern visible = pattern;
  if (select) {
    visible = pattern & (pages != nullptr ? select(q, pages->gather_keys(pattern.shape().back()),
                                                   pages->lengths())
                                          : select(q, k, {}));
  }
  return merged(pages != nullptr ? attention(q, *pages, visible, options)
                                 : attention(q, k, v, visible, options));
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

Tensor TransformerBlock::operator()(const Tensor& x, const Pattern& pattern, const KeyPages& pages,
                                    const AttentionOptions& options) const {
  return transformed(*this, x, pattern, pages, options);
}

}  // namespace blksprs::nn
