#pragma once

#include <optional>
#include <string>

#include "gpt.hpp"

namespace char_lm {

struct Settings {
  /// The flags that a checkpoint keeps, as a command line.
  std::string lasting_flags() const;

  std::string data;
  std::string checkpoint;
  std::optional<std::string> prompt;
  std::string device = cuda_available() ? "cuda" : "cpu";
  int64_t steps = 2000;
  int64_t save_interval = 250;
  int64_t seed = 1;
  int64_t batch = 12;
  double learning_rate = 1e-3;
  bool deterministic = false;
  bool divides_context = false;
  double timeout = distributed::ProcessGroupOptions().timeout;
  GptShape model;
};

/// From the `earlier` flags, and the command line on top of them. After printing the help it gives
/// nothing. Throws for bad flags.
std::optional<Settings> parse_settings(const std::string& earlier, int argc, char** argv);

}  // namespace char_lm
