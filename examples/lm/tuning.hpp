#pragma once

#include "model.hpp"

namespace lm {

struct Tuning {
  std::filesystem::path out;
  int64_t steps = 200;
  int64_t batch = 4;
  int64_t context = 512;
  /// Without it, all weights learn.
  std::optional<int64_t> lora_rank{};
  std::optional<double> learning_rate{};
  int64_t save_interval = 100;
  uint64_t seed = 1;
};

/// Throws if tuning into that folder would overwrite anything but its own checkpoint.
void check_out_folder(const std::filesystem::path& out);

/// Trains on random pieces of the ids, from the checkpoint in `tuning.out` if there is one, and
/// then saves the model there. Returns false if a signal has stopped it.
bool tune(Model& model, const std::filesystem::path& original, Ids ids, const Tuning& tuning);

}  // namespace lm
