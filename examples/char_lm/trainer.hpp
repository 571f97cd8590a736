#pragma once

#include <functional>
#include <random>
#include <span>

#include "gpt.hpp"
#include "settings.hpp"

namespace char_lm {

using Ids = std::span<const int32_t>;

/// A model and all that its training depends on. Each process of the group has one, and they make
/// the same calls, except to `sample` and `save_to`.
class Trainer {
 public:
  Trainer(const Settings& settings, int64_t vocabulary, const distributed::ProcessGroup& group);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  const Gpt& model() const { return model_; }
  int64_t steps_taken() const { return steps_taken_; }
  double best_loss() const { return best_loss_; }

  /// Learns from a random batch, and returns its loss.
  Tensor step(Ids text);
  /// The mean loss of every character but the first, with the text cut into contexts.
  double validate(Ids text);
  /// What follows a `prompt` that is not empty.
  std::vector<int32_t> sample(Ids prompt, int64_t length);

  void save_to(Archive& archive) const;
  void load_from(const Archive& archive);
  void load_model_from(const Archive& archive);

 private:
  /// This process's inputs and their targets.
  using Batch = std::vector<Tensor>;

  Batch batch_of(Ids text, int64_t rows, const std::function<size_t()>& next_start) const;
  Tensor loss_on(const Batch& batch, Reduction reduction) const;
  void draw_apart(GeneratorState generator) const;
  Tensor learn_from(const Batch& batch);

  Settings settings_;
  distributed::ProcessGroup group_;
  Device device_;
  Gpt model_;
  distributed::DataParallel parallel_;
  std::optional<distributed::DividedSequence> divided_;
  nn::AdamW optimizer_;
  nn::CosineSchedule schedule_;
  std::mt19937_64 random_;
  CapturedStep learn_;
  int64_t steps_taken_ = 0;
  double best_loss_ = std::numeric_limits<double>::max();
};

}  // namespace char_lm
