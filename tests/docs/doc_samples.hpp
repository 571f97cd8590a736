// What the samples in the docs take for granted. extract_samples.py puts them inside it.
#pragma once

#include <cmath>
#include <iostream>
#include <sstream>

#include "support/files.hpp"

using namespace blksprs;

/// Takes what a sample prints and the files that it writes.
class Sandbox {
 public:
  Sandbox() { current_path(folder_.path()); }
  ~Sandbox() {
    std::cout.rdbuf(terminal_);
    current_path(home_);
  }
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

 private:
  testing::TemporaryFolder folder_;
  std::filesystem::path home_ = std::filesystem::current_path();
  std::stringbuf printed_;
  std::streambuf* terminal_ = std::cout.rdbuf(&printed_);
};

struct Surroundings : Sandbox {
  struct Model : nn::Module {
    nn::Embedding& table = add_module("table", nn::Embedding(8, 8));
    Tensor operator()(const Tensor& tokens) const { return table(tokens); }
  };

  Surroundings() {
    model.to(Device::best());
    blocks.emplace_back(16, 2);
  }
  Tensor loss_of(const Tensor& tokens) const { return cross_entropy(model(tokens), tokens); }
  void train_step() const { loss_of(ids).backward(); }

  // Attention.
  int64_t n = 1024;
  uint64_t seed = 1;
  Tensor q = Tensor::randn({1, n, 8});
  Tensor k = q;
  Tensor v = q;
  Tensor table = Tensor::randn({33, 8});
  Tensor is_global = Tensor::arange(n) < 2;
  Pattern pattern = Pattern::window(n, 8);
  nn::TransformerBlock block{16, 2};
  std::vector<nn::TransformerBlock> blocks;
  Tensor x = Tensor::randn({1, n, 16});
  Tensor prompt = x;
  Tensor next = Tensor::randn({1, 1, 16});

  // Training.
  Model model;
  std::vector<Tensor> parameters = model.parameters();
  nn::AdamW optimizer{parameters};
  nn::CosineSchedule schedule{.total_steps = 5};
  nn::LossScaler scaler;
  Tensor ids = Tensor::arange(8, {DType::i64, Device::best()});
  Tensor targets = ids;
  Tensor batch = ids;
};
