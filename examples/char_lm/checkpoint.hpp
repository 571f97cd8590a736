#pragma once

#include "alphabet.hpp"
#include "trainer.hpp"

namespace char_lm {

struct Checkpoint {
  /// As `Settings::lasting_flags` and `Alphabet::joined` gave them.
  std::string flags;
  std::string alphabet;
  /// For the trainer.
  Archive state;
};

/// Nothing if training is to start, and there is no such file yet.
std::optional<Checkpoint> read_checkpoint(const Settings& settings);
void write_checkpoint(const Settings& settings, const Alphabet& alphabet, const Trainer& trainer);

/// Throws if a flag changes the model's size.
void check_same_model(const GptShape& model, const Checkpoint& checkpoint);

}  // namespace char_lm
