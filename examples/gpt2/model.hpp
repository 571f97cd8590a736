#pragma once

#include <blksprs/blksprs.hpp>
#include <filesystem>
#include <functional>
#include <span>

#include "config.hpp"

namespace gpt2 {

using namespace blksprs;

/// GPT-2 in f32, from Hugging Face's files as they are published.
class Model {
 public:
  using Ids = std::span<const int32_t>;
  /// For a sequence of this length.
  using PatternFor = std::function<Pattern(int64_t length)>;

  /// The folder has config.json and model.safetensors.
  Model(const std::filesystem::path& folder, Device device);

  int64_t vocabulary() const { return weight("wte.weight").size(0); }
  int64_t context() const { return weight("wpe.weight").size(0); }

  /// Of each next token: [length, vocabulary].
  Tensor logits(Ids ids, const Pattern& pattern) const;
  /// The likeliest token, again and again, up to `count` of them or to `stop`, which is included.
  std::vector<int32_t> continue_greedily(Ids prompt, int64_t count, int32_t stop) const;
  /// Over all tokens but the first, with the text cut into contexts.
  double perplexity(Ids ids, const PatternFor& pattern_for) const;

 private:
  const Tensor& weight(const std::string& name) const;
  Tensor norm(const std::string& name, const Tensor& x) const;
  Tensor project(const std::string& name, const Tensor& x) const;
  Tensor attend(const std::string& name, const Tensor& x, const Pattern& pattern,
                nn::KeyValueCache& cache) const;
  /// For ids that continue those in the caches, of which each layer has one.
  Tensor hidden_states(Ids ids, const Pattern& pattern,
                       std::vector<nn::KeyValueCache>& caches) const;
  Tensor on_device(Ids ids) const;

  Config config_;
  Device device_;
  std::map<std::string, Tensor> weights_;
};

}  // namespace gpt2
