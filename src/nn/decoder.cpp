#include "blksprs/nn/decoder.hpp"

#include "blksprs/ops/arithmetic.hpp"

namespace blksprs::nn {
namespace {

/// `arguments` follow the normed x into the block's attention.
template <class... Arguments>
Tensor decoded(const DecoderBlock& block, const Tensor& x, Arguments&... arguments) {
  const auto [stream, branch] = block(
      Residual{x}, [&](const Tensor& normed) { return block.attention(normed, arguments...); });
  return stream + branch;
}

}  // namespace

DecoderBlock::DecoderBlock(int64_t width, int64_t heads, int64_t hidden,
                           const DecoderBlockOptions& options)
    : attention_norm(add_module("attention_norm", RMSNorm(width, options.norm))),
      attention(add_module("attention", MultiHeadAttention(width, heads, options.attention))),
      mlp_norm(add_module("mlp_norm", RMSNorm(width, options.norm))) {
  if (options.experts) {
    experts = &add_module("experts", MixtureOfExperts(width, hidden, *options.experts));
  } else {
    mlp = &add_module("mlp", GatedMlp(width, hidden, options.mlp));
  }
}

Residual DecoderBlock::operator()(const Residual& x,
                                  const std::function<Tensor(const Tensor&)>& attend) const {
  const auto [stream, normed] = attention_norm(x.stream, x.branch);
  const auto [sum, input] = mlp_norm(stream, attend(normed));
  return {sum, mlp != nullptr ? (*mlp)(input) : (*experts)(input)};
}

Tensor DecoderBlock::operator()(const Tensor& x, const Pattern& pattern,
                                const AttentionOptions& options) const {
  return decoded(*this, x, pattern, options);
}

Tensor DecoderBlock::operator()(const Tensor& x, const Pattern& pattern, KeyValueCache& cache,
                                const AttentionOptions& options) const {
  return decoded(*this, x, pattern, cache, options);
}

Tensor DecoderBlock::operator()(const Tensor& x, const Pattern& pattern, const KeyPages& pages,
                                const AttentionOptions& options) const {
  return decoded(*this, x, pattern, pages, options);
}

}  // namespace blksprs::nn
