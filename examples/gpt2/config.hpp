#pragma once

#include <cstdint>
#include <string>

namespace gpt2 {

/// What config.json says and the weights do not.
struct Config {
  int64_t layers;
  int64_t heads;
  double norm_epsilon;
};

/// Throws a std::runtime_error if the text is not the config.json of a model that Model computes.
Config parse_config(const std::string& text);

}  // namespace gpt2
