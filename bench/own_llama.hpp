// A Llama of SmolLM2-135M's sizes, as a user would write it from `fuse` and the public ops.
#pragma once

#include "blksprs/blksprs.hpp"

namespace bench {

class OwnLlama : public blksprs::nn::Module {
  using Tensor = blksprs::Tensor;

 public:
  static constexpr int64_t kVocabulary = 49152;

  explicit OwnLlama(int layers) {
    for (int n = 0; n < layers; ++n) {
      const auto named = [n](const char* part) { return part + std::to_string(n); };
      blocks_.push_back({ones(named("first_norm")),
                         normal(named("qkv"), (kHeads + 2 * kKvHeads) * kHeadSize, kWidth),
                         normal(named("out"), kWidth, kWidth), ones(named("second_norm")),
                         normal(named("gate_and_up"), 2 * kHidden, kWidth),
                         normal(named("down"), kWidth, kHidden)});
    }
  }

  Tensor loss(const Tensor& ids, const Tensor& targets) const {
    using namespace blksprs;
    Tensor stream = embedding(tokens_, ids);
    Tensor branch;
    const auto add_branch_and_norm = [&](const Tensor& weight) {
      const NormedSum both = add_and_norm(stream, branch, {.weight = weight, .centred = false});
      stream = both.sum;
      return both.normed;
    };
    // Turning the heads token by token leaves them in the order in which the products take them.
    const int64_t length = ids.size(1);
    const Tensor positions =
        Tensor::arange(length, {DType::i64, ids.device()}).reshape({1, length, 1});
    const auto turned = [&](const Tensor& heads) {
      return rotary(heads, positions.expand({1, length, heads.size(2)})).transpose(1, 2);
    };
    for (const Block& block : blocks_) {
      const Tensor all = linear(add_branch_and_norm(block.first_norm), block.qkv);
      const auto qkv = split_with_sizes(all.reshape({ids.size(0), length, -1, kHeadSize}),
                                        {kHeads, kKvHeads, kKvHeads}, 2);
      const Tensor mixed = attention(turned(qkv[0]), turned(qkv[1]), qkv[2].transpose(1, 2),
                                     Pattern::causal(length));
      branch = linear(mixed.transpose(1, 2).flatten(2), block.out);
      const auto halves =
          chunk(linear(add_branch_and_norm(block.second_norm), block.gate_and_up), 2, -1);
      branch =
          linear(fuse([](auto gate, auto up) { return silu(gate) * up; }, halves[0], halves[1]),
                 block.down);
    }
    return linear_cross_entropy(add_branch_and_norm(last_norm_), tokens_, targets);
  }

 private:
  static constexpr int64_t kWidth = 576;
  static constexpr int64_t kHidden = 1536;
  static constexpr int64_t kHeads = 9;
  static constexpr int64_t kKvHeads = 3;
  static constexpr int64_t kHeadSize = kWidth / kHeads;

  struct Block {
    Tensor first_norm, qkv, out, second_norm, gate_and_up, down;
  };

  Tensor ones(const std::string& name) { return add_parameter(name, Tensor::ones({kWidth})); }
  Tensor normal(const std::string& name, int64_t rows, int64_t cols) {
    return add_parameter(name, Tensor::randn({rows, cols}) * 0.02);
  }

  Tensor tokens_ = normal("tokens", kVocabulary, kWidth);
  Tensor last_norm_ = ones("last_norm");
  std::vector<Block> blocks_;
};

}  // namespace bench
