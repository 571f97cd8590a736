#pragma once

#include "tuning.hpp"

namespace lm {

/// What the command line says. What it leaves unset comes from the model's folder.
struct Settings {
  std::string command;
  std::filesystem::path folder;
  std::filesystem::path data;
  Device device = Device::cpu();
  DType dtype = DType::f32;
  Sparsity sparsity;
  std::optional<int64_t> context;
  uint64_t seed = 1;

  std::string prompt;
  int64_t tokens = 100;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;

  Tuning tuning;
};

/// Nothing, if it has printed the help instead.
std::optional<Settings> parse_settings(int argc, char** argv);

}  // namespace lm
