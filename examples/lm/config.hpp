#pragma once

#include <blksprs/nn/decoder.hpp>
#include <blksprs/ops/sorting.hpp>
#include <filesystem>
#include <map>

namespace lm {

/// What a model computes. A Qwen is a Llama with some biases or norms more.
struct Config {
  enum class Family { llama, gpt2 };

  Family family = Family::llama;
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  /// The length that it was trained for. GPT-2 cannot go beyond it.
  int64_t positions = 0;
  /// Whether the embeddings also give the logits.
  bool is_tied = true;
  blksprs::nn::DecoderBlockOptions block{};
};

/// How to write text.
struct Writing {
  blksprs::SamplingOptions sampling{.temperature = 0};
  /// The logits of the tokens so far are divided by this, or multiplied if they are negative.
  double repetition_penalty = 1;
  std::vector<int32_t> end_tokens{};
};

using Shapes = std::map<std::string, blksprs::Shape>;

// These throw a std::runtime_error that names a setting which is bad, or not implemented.

/// From config.json. The shapes of the weights stand in for sizes that GPT-2's leaves out.
Config read_config(const std::filesystem::path& folder, const Shapes& shapes);
/// From generation_config.json, or else from config.json.
Writing read_writing(const std::filesystem::path& folder);
/// The text of config.json, for weights that are now of this type.
std::string config_for(const std::filesystem::path& folder, blksprs::DType dtype);

}  // namespace lm
