// A GPT: learned positions, pre-norm blocks without biases, and an output layer tied to the
// input's.
#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "blocks.hpp"

namespace char_lm {

class Gpt : public nn::Module {
 public:
  Gpt(int64_t vocabulary, const GptShape& shape)
      : window_(shape.window),
        tokens_(add_parameter("tokens", Tensor::randn({vocabulary, shape.width}) * kSpread)),
        positions_(add_parameter("positions", sinusoids(shape.context, shape.width))),
        dropout_(add_module("dropout", nn::Dropout(shape.dropout))),
        norm_(add_module("norm", nn::LayerNorm(shape.width, {.bias = false}))) {
    // As in GPT-2, the layers that add to the residual stream start smaller in a deeper model.
    const double residual_spread = kSpread / std::sqrt(2 * shape.layers);
    for (int64_t layer = 0; layer < shape.layers; ++layer) {
      const std::string name = "blocks." + std::to_string(layer);
      if (shape.attention == "nsa") {
        add_block(add_module(name, ComposedBlock(shape, native_sparse_attention(shape))),
                  residual_spread);
      } else if (shape.experts > 0) {
        add_block(add_module(name, ComposedBlock(shape, multi_head_attention(shape))),
                  residual_spread);
      } else {
        add_block(add_module(name, transformer_block(shape)), residual_spread);
      }
    }
  }

  Pattern pattern(int64_t length) const {
    return window_ > 0 ? Pattern::window(length, window_) : Pattern::causal(length);
  }

  /// The logits of each next token: [batch, length] ids give [batch, length, vocabulary]. With a
  /// division, the ids are this process's part of each sequence.
  Tensor operator()(const Tensor& ids, const SequenceDivision* division = nullptr) const {
    const Pattern visible = pattern(division != nullptr ? division->length() : ids.size(1));
    Tensor x =
        embedded(ids, division != nullptr ? embedding(positions_, division->positions(ids.device()))
                                          : positions_.slice(0, 0, ids.size(1)));
    for (const Block& block : blocks_) x = block(x, visible, nullptr, {.division = division});
    return linear(norm_(x), tokens_);
  }

  /// Adds what keeps the experts' load even, for the last call.
  Tensor with_balance_losses(Tensor loss) {
    for_each_module([&](const std::string&, nn::Module& module) {
      if (auto* experts = dynamic_cast<nn::MixtureOfExperts*>(&module))
        loss = loss + 0.01 * experts->take_balance_loss();
    });
    return loss;
  }

  using Caches = std::vector<nn::KeyValueCache>;

  /// The same for ids that continue those in the caches, within the context. It starts them if
  /// there are none.
  Tensor operator()(const Tensor& ids, Caches& caches) const {
    caches.resize(blocks_.size());
    const int64_t first = caches.front().length();
    const Pattern visible = pattern(first + ids.size(1)).last_queries(ids.size(1));
    Tensor x = embedded(ids, positions_.slice(0, first, first + ids.size(1)));
    for (size_t n = 0; n < blocks_.size(); ++n) x = blocks_[n](x, visible, &caches[n], {});
    return linear(norm_(x), tokens_);
  }

 private:
  static constexpr double kSpread = 0.02;

  using Block = std::function<Tensor(const Tensor& x, const Pattern&, nn::KeyValueCache*,
                                     const AttentionOptions&)>;

  void add_block(auto& block, double residual_spread) {
    redraw(block.attention.qkv.weight, kSpread);
    redraw(block.attention.output.weight, residual_spread);
    const auto [up, down] = mlp_weights(block);
    redraw(up, kSpread);
    redraw(down, residual_spread);
    blocks_.push_back([&block](const Tensor& x, const Pattern& visible, nn::KeyValueCache* cache,
                               const AttentionOptions& options) {
      return cache != nullptr ? block(x, visible, *cache) : block(x, visible, options);
    });
  }

  static std::pair<Tensor, Tensor> mlp_weights(const nn::TransformerBlock& block) {
    return {block.up.weight, block.down.weight};
  }
  template <class Attention>
  static std::pair<Tensor, Tensor> mlp_weights(const ComposedBlock<Attention>& block) {
    if (block.experts != nullptr) return {block.experts->gate_and_up, block.experts->down};
    return {block.up->weight, block.down->weight};
  }

  Tensor embedded(const Tensor& ids, const Tensor& positions) const {
    return dropout_(embedding(tokens_, ids) + positions);
  }

  static void redraw(const Tensor& weight, double spread) {
    weight.detach().copy_(Tensor::randn(weight.shape()) * spread);
  }

  /// Positions start as waves. From noise, each of a long context's positions would have to learn
  /// for itself which ones are its neighbours.
  static Tensor sinusoids(int64_t length, int64_t width) {
    const int64_t waves = (width + 1) / 2;
    const Tensor frequencies = pow(2 * length, Tensor::arange(waves) / -waves) * 2;
    const Tensor angles = Tensor::arange(length).unsqueeze(1) * frequencies;
    return cat({sin(angles), cos(angles)}, 1).slice(1, 0, width) * (kSpread * std::sqrt(2));
  }

  int64_t window_;
  Tensor tokens_;
  Tensor positions_;
  nn::Dropout& dropout_;
  nn::LayerNorm& norm_;
  std::vector<Block> blocks_;
};

}  // namespace char_lm
