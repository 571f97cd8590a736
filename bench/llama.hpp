#pragma once

#include "lm/model.hpp"

namespace bench {

inline lm::Config llama_1b() {
  lm::Config config{.vocabulary = 128256, .width = 2048, .hidden = 8192, .layers = 16, .heads = 32};
  config.block.attention.kv_heads = 8;
  config.block.attention.rotary = {.base = 500000, .scaling = blksprs::Llama3Scaling{.factor = 32}};
  return config;
}

inline lm::Config smollm2_135m() {
  lm::Config config{.vocabulary = 49152, .width = 576, .hidden = 1536, .layers = 30, .heads = 9};
  config.block.attention.kv_heads = 3;
  return config;
}

/// With weights of about the size that training starts from.
inline std::unique_ptr<lm::Model> random_model(const lm::Config& config, blksprs::Device device,
                                               blksprs::DType dtype) {
  const blksprs::nn::Placement placement({device, dtype});
  std::unique_ptr<lm::Model> model = lm::Model::of(config);
  const blksprs::NoGrad no_grad;
  model->weights().at("embed_tokens.weight") *= 0.02;
  return model;
}

}  // namespace bench
