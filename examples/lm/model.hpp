#pragma once

#include <blksprs/blksprs.hpp>
#include <memory>
#include <span>

#include "config.hpp"

namespace lm {

using namespace blksprs;

using Ids = std::span<const int32_t>;

/// Which of the tokens up to itself a token sees.
struct Sparsity {
  /// For a whole sequence, apart from MoBA.
  Pattern pattern(int64_t length) const;

  std::optional<int64_t> window{};
  /// How many of the first tokens it sees beside the window.
  int64_t first = 0;
  /// How many blocks it chooses by MoBA, its own included.
  std::optional<int64_t> moba_blocks{};
  int64_t block_size = 64;
};

/// A language model: embeddings, the blocks of its family, and a projection to the logits.
class Model : public nn::Module {
 public:
  /// Views of the parameters, under the names and in the shapes that transformers stores.
  using Weights = std::map<std::string, Tensor>;
  static constexpr auto kHeadName = "lm_head.weight";

  static std::unique_ptr<Model> of(const Config& config);

  const Config& config() const { return config_; }
  /// The type and the device.
  Options options() const { return head_.options(); }
  const Sparsity& sparsity() const { return sparsity_; }
  void set_sparsity(const Sparsity& sparsity);

  /// Throws if the model has no positions for so many tokens.
  void check_length(int64_t length) const;
  /// On the model's device, [rows, -1].
  Tensor batch_of(Ids ids, int64_t rows = 1) const;

  /// From ids, [batch, length], to the last vectors, [batch, length, width].
  Tensor states(const Tensor& ids) const;
  /// The same for the last tokens of sequences in each layer's pages, none longer than `longest`.
  Tensor states(const Tensor& ids, const std::function<KeyPages(int64_t layer)>& pages,
                int64_t longest) const;
  Tensor logits(const Tensor& states) const { return linear(states, head_); }
  /// Of predicting each of the ids, [batch, length], but the first, in f32.
  Tensor loss(const Tensor& ids, Reduction reduction = Reduction::mean) const;

  /// Without `prefix()` before their names. A tied head is left out.
  Weights weights() const;
  virtual std::string prefix() const = 0;
  /// Lets go of a head that equals the embeddings.
  void tie_if_equal();

 protected:
  using Attend =
      std::function<Tensor(int64_t layer, const nn::MultiHeadAttention&, const Tensor& x)>;

  explicit Model(const Config& config);

  /// From the tokens' vectors to the last ones. If there are `lengths`, the tokens end there.
  virtual Tensor transform(const Tensor& x, const Tensor& lengths, const Attend& attend) const = 0;
  /// All but the head.
  virtual Weights body_weights() const = 0;

  nn::Embedding& tokens_;

 private:
  Config config_;
  Sparsity sparsity_;
  Tensor head_;
};

}  // namespace lm
