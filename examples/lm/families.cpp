// The blocks of each family of models, and what transformers calls their weights.
#include "model.hpp"

namespace lm {
namespace {

void add_weights(Model::Weights& all, const std::string& name, const Tensor& weight,
                 const Tensor& bias = {}) {
  all[name + ".weight"] = weight;
  if (bias.defined()) all[name + ".bias"] = bias;
}

/// For a layer that does the work of several, each with so many outputs.
void add_parts(Model::Weights& all, const std::string& prefix, const nn::Linear& layer,
               const std::vector<std::pair<const char*, int64_t>>& parts) {
  int64_t first = 0;
  for (const auto& [name, count] : parts) {
    const auto own = [&, end = first + count](const Tensor& x) {
      return x.defined() ? x.slice(0, first, end) : x;
    };
    add_weights(all, prefix + name, own(layer.weight), own(layer.bias));
    first += count;
  }
}

class Llama : public Model {
 public:
  explicit Llama(const Config& config)
      : Model(config),
        blocks_(add_module("blocks", nn::ModuleList<nn::DecoderBlock>())),
        norm_(add_module("norm", nn::RMSNorm(config.width, config.block.norm))) {
    while (blocks_.size() < config.layers)
      blocks_.push_back(nn::DecoderBlock(config.width, config.heads, config.hidden, config.block));
  }

  std::string prefix() const override { return "model."; }

 private:
  Tensor transform(const Tensor& tokens, const Tensor&, const Attend& attend) const override {
    nn::Residual x{tokens};
    for (int64_t n = 0; n < blocks_.size(); ++n)
      x = blocks_[n](x,
                     [&](const Tensor& normed) { return attend(n, blocks_[n].attention, normed); });
    return norm_(x.stream, x.branch).normed;
  }

  Weights body_weights() const override {
    Weights all;
    add_weights(all, "embed_tokens", tokens_.weight);
    add_weights(all, "norm", norm_.weight);
    for (int64_t n = 0; n < blocks_.size(); ++n) {
      const std::string name = "layers." + std::to_string(n) + '.';
      const nn::DecoderBlock& block = blocks_[n];
      const nn::MultiHeadAttention& attention = block.attention;
      const int64_t queries = attention.output.weight.size(1);
      const int64_t keys = (attention.qkv.weight.size(0) - queries) / 2;
      add_weights(all, name + "input_layernorm", block.attention_norm.weight);
      add_parts(all, name + "self_attn.", attention.qkv,
                {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}});
      add_weights(all, name + "self_attn.o_proj", attention.output.weight, attention.output.bias);
      if (attention.q_norm != nullptr) {
        add_weights(all, name + "self_attn.q_norm", attention.q_norm->weight);
        add_weights(all, name + "self_attn.k_norm", attention.k_norm->weight);
      }
      add_weights(all, name + "post_attention_layernorm", block.mlp_norm.weight);
      add_parts(all, name + "mlp.", block.mlp->gate_and_up,
                {{"gate_proj", config().hidden}, {"up_proj", config().hidden}});
      add_weights(all, name + "mlp.down_proj", block.mlp->down.weight, block.mlp->down.bias);
    }
    return all;
  }

  nn::ModuleList<nn::DecoderBlock>& blocks_;
  nn::RMSNorm& norm_;
};

struct Gpt2Block : nn::Module {
  explicit Gpt2Block(const Config& config)
      : attention_norm(add_module("attention_norm",
                                  nn::LayerNorm(config.width, {.eps = config.block.norm.eps}))),
        attention(add_module("attention", nn::MultiHeadAttention(config.width, config.heads))),
        mlp_norm(
            add_module("mlp_norm", nn::LayerNorm(config.width, {.eps = config.block.norm.eps}))),
        up(add_module("up", nn::Linear(config.width, config.hidden))),
        down(add_module("down", nn::Linear(config.hidden, config.width))) {}

  nn::LayerNorm& attention_norm;
  nn::MultiHeadAttention& attention;
  nn::LayerNorm& mlp_norm;
  nn::Linear& up;
  nn::Linear& down;
};

class Gpt2 : public Model {
 public:
  explicit Gpt2(const Config& config)
      : Model(config),
        positions_(add_module("positions", nn::Embedding(config.positions, config.width))),
        blocks_(add_module("blocks", nn::ModuleList<Gpt2Block>())),
        norm_(add_module("norm", nn::LayerNorm(config.width, {.eps = config.block.norm.eps}))) {
    while (blocks_.size() < config.layers) blocks_.push_back(Gpt2Block(config));
  }

  std::string prefix() const override { return "transformer."; }

 private:
  Tensor transform(const Tensor& tokens, const Tensor& lengths,
                   const Attend& attend) const override {
    Tensor at = Tensor::arange(tokens.size(1), {DType::i32, tokens.device()});
    if (lengths.defined()) at = maximum(at - tokens.size(1) + lengths.unsqueeze(1), 0);
    Tensor x = tokens + positions_(at);
    for (int64_t n = 0; n < blocks_.size(); ++n) {
      const Gpt2Block& block = blocks_[n];
      x = x + attend(n, block.attention, block.attention_norm(x));
      x = x +
          block.down(fuse(std::cref(config().block.mlp.activation), block.up(block.mlp_norm(x))));
    }
    return norm_(x);
  }

  Weights body_weights() const override {
    Weights all;
    const auto add_norm = [&](const std::string& name, const nn::LayerNorm& norm) {
      add_weights(all, name, norm.weight, norm.bias);
    };
    const auto add_linear = [&](const std::string& name, const nn::Linear& layer) {
      add_weights(all, name, layer.weight.transpose(0, 1), layer.bias);  // GPT-2 stores [in, out]
    };
    add_weights(all, "wte", tokens_.weight);
    add_weights(all, "wpe", positions_.weight);
    add_norm("ln_f", norm_);
    for (int64_t n = 0; n < blocks_.size(); ++n) {
      const std::string name = "h." + std::to_string(n) + '.';
      add_norm(name + "ln_1", blocks_[n].attention_norm);
      add_linear(name + "attn.c_attn", blocks_[n].attention.qkv);
      add_linear(name + "attn.c_proj", blocks_[n].attention.output);
      add_norm(name + "ln_2", blocks_[n].mlp_norm);
      add_linear(name + "mlp.c_fc", blocks_[n].up);
      add_linear(name + "mlp.c_proj", blocks_[n].down);
    }
    return all;
  }

  nn::Embedding& positions_;
  nn::ModuleList<Gpt2Block>& blocks_;
  nn::LayerNorm& norm_;
};

}  // namespace

std::unique_ptr<Model> Model::of(const Config& config) {
  if (config.family == Config::Family::gpt2) return std::make_unique<Gpt2>(config);
  return std::make_unique<Llama>(config);
}

}  // namespace lm
