#pragma once

#include <functional>
#include <optional>

#include "blksprs/nn/mlps.hpp"
#include "blksprs/nn/transformer.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// The settings of a DecoderBlock.
struct DecoderBlockOptions {
  /// Those of the attention. By default it has no biases, and has rotary embeddings.
  MultiHeadAttentionOptions attention{.bias = false, .rotary = RotaryOptions()};
  GatedMlpOptions mlp{};  ///< Those of the MLP.
  RMSNormOptions norm{};  ///< Those of the norms before both.
  /// If this is set, a MixtureOfExperts stands in for the MLP.
  std::optional<MixtureOfExpertsOptions> experts{};
};

/// A sum that is not yet computed. The next norm computes it on the way, which saves a pass over
/// memory in each block: `norm(x.stream, x.branch)`.
struct Residual {
  Tensor stream;    ///< The first term.
  Tensor branch{};  ///< The second, which may be undefined.
};

/// One layer of a Llama or a Qwen. It computes `y = x + attention(norm(x))`, and then
/// `y + mlp(norm(y))`.
class DecoderBlock : public Module {
 public:
  /// Makes a block for vectors of `width` elements, whose MLP has `hidden` elements.
  DecoderBlock(int64_t width, int64_t heads, int64_t hidden,
               const DecoderBlockOptions& options = {});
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

  /// The faster form for a stack of blocks, which leaves its last sum to the next norm. `attend`
  /// gets the normed input, and calls this block's `attention` in any of its forms.
  Residual operator()(const Residual& x, const std::function<Tensor(const Tensor&)>& attend) const;

  RMSNorm& attention_norm;              ///< The norm before attention.
  MultiHeadAttention& attention;        ///< The first branch.
  RMSNorm& mlp_norm;                    ///< The norm before the second branch.
  GatedMlp* mlp = nullptr;              ///< The second branch, or null if there are experts.
  MixtureOfExperts* experts = nullptr;  ///< The experts, or null if there are none.
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
