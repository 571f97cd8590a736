#include "model.hpp"

#include <cmath>

#include "../text.hpp"

namespace gpt2 {

Model::Model(const std::filesystem::path& folder, Device device)
    : config_(parse_config(examples::read_text(folder / "config.json"))), device_(device) {
  const std::string prefix = "transformer.";  // distilgpt2 has it, and gpt2 does not
  for (const auto& [name, x] : load(folder / "model.safetensors", device).tensors)
    weights_[name.starts_with(prefix) ? name.substr(prefix.size()) : name] = x.to(DType::f32);
  const auto has_layer = [&](int64_t n) {
    return weights_.contains("h." + std::to_string(n) + ".ln_1.weight");
  };
  if (!has_layer(config_.layers - 1) || has_layer(config_.layers))
    throw std::runtime_error("config.json: n_layer does not match model.safetensors");
  if (weight("wte.weight").size(1) % config_.heads != 0)
    throw std::runtime_error("config.json: n_head does not divide the model's width");
}

const Tensor& Model::weight(const std::string& name) const {
  const auto found = weights_.find(name);
  if (found == weights_.end()) throw std::runtime_error("model.safetensors lacks " + name);
  return found->second;
}

Tensor Model::norm(const std::string& name, const Tensor& x) const {
  return layer_norm(x, weight(name + ".weight"), weight(name + ".bias"), config_.norm_epsilon);
}

/// GPT-2 keeps its matrices as [in, out].
Tensor Model::project(const std::string& name, const Tensor& x) const {
  return linear(x, weight(name + ".weight").transpose(0, 1), weight(name + ".bias"));
}

Tensor Model::attend(const std::string& name, const Tensor& x, const Pattern& pattern,
                     nn::KeyValueCache& cache) const {
  const Tensor qkv =
      project(name + ".c_attn", x).reshape({x.size(0), 3, config_.heads, -1}).permute({1, 2, 0, 3});
  cache.append(qkv[1], qkv[2]);
  const Tensor mixed = attention(qkv[0], cache.keys(), cache.values(), pattern);
  return project(name + ".c_proj", mixed.transpose(0, 1).flatten(1));
}

Tensor Model::on_device(Ids ids) const {
  return Tensor::from_vector(std::vector(ids.begin(), ids.end()), {ids.size()},
                             {DType::i32, device_});
}

Tensor Model::hidden_states(Ids ids, const Pattern& pattern,
                            std::vector<nn::KeyValueCache>& caches) const {
  const int64_t first = caches.front().length();
  Tensor x = embedding(weight("wte.weight"), on_device(ids)) +
             weight("wpe.weight").slice(0, first, first + std::ssize(ids));
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    const std::string name = "h." + std::to_string(layer);
    x = x + attend(name + ".attn", norm(name + ".ln_1", x), pattern, caches[layer]);
    const Tensor hidden = gelu_tanh(project(name + ".mlp.c_fc", norm(name + ".ln_2", x)));
    x = x + project(name + ".mlp.c_proj", hidden);
  }
  return norm("ln_f", x);
}

Tensor Model::logits(Ids ids, const Pattern& pattern) const {
  std::vector<nn::KeyValueCache> caches(config_.layers);
  return linear(hidden_states(ids, pattern, caches), weight("wte.weight"));
}

std::vector<int32_t> Model::continue_greedily(Ids prompt, int64_t count, int32_t stop) const {
  if (prompt.empty() || std::ssize(prompt) + count > context()) {
    throw std::runtime_error("expected a prompt that leaves room for " + std::to_string(count) +
                             " of " + std::to_string(context()) + " tokens, got one of " +
                             std::to_string(prompt.size()));
  }
  std::vector<nn::KeyValueCache> caches(config_.layers);
  std::vector<int32_t> written;
  while (std::ssize(written) < count && (written.empty() || written.back() != stop)) {
    const Ids unread = written.empty() ? prompt : Ids(written).last(1);
    const Pattern pattern =
        Pattern::causal(std::ssize(unread), std::ssize(prompt) + std::ssize(written));
    const Tensor last = hidden_states(unread, pattern, caches)[-1];
    written.push_back(argmax(linear(last, weight("wte.weight")), 0).item<int32_t>());
  }
  return written;
}

double Model::perplexity(Ids ids, const PatternFor& pattern_for) const {
  if (ids.size() < 2) throw std::runtime_error("a perplexity needs a text of two tokens or more");
  const int64_t count = std::ssize(ids) - 1;
  double total = 0;
  for (int64_t first = 0; first < count; first += context()) {
    const int64_t length = std::min(context(), count - first);
    total += cross_entropy(logits(ids.subspan(first, length), pattern_for(length)),
                           on_device(ids.subspan(first + 1, length)), {.reduction = Reduction::sum})
                 .item<double>();
  }
  return std::exp(total / static_cast<double>(count));
}

}  // namespace gpt2
