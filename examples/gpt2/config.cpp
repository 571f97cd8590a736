#include "config.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace gpt2 {

Config parse_config(const std::string& text) try {
  using Json = nlohmann::json;
  Json config = Json::parse(text);
  const auto require = [](bool holds, const std::string& key, const std::string& wanted) {
    if (!holds) throw std::runtime_error("config.json: expected " + key + " to be " + wanted);
  };
  require(config.is_object(), "the whole", "a JSON object");
  // Some keys are left out where they have their usual value.
  const Json usual{{"model_type", "gpt2"},
                   {"activation_function", "gelu_new"},
                   {"scale_attn_weights", true},
                   {"scale_attn_by_inverse_layer_idx", false},
                   {"tie_word_embeddings", true}};
  for (const auto& entry : usual.items()) {
    require(!config.contains(entry.key()) || config[entry.key()] == entry.value(), entry.key(),
            entry.value().dump());
  }
  const auto count = [&](const char* key) {
    require(config[key].is_number_unsigned() && config[key].get<int64_t>() > 0, key,
            "a positive integer");
    return config[key].get<int64_t>();
  };
  const Json& epsilon = config["layer_norm_epsilon"];
  require(epsilon.is_number() && epsilon >= 0, "layer_norm_epsilon", "a number of 0 or more");
  return {count("n_layer"), count("n_head"), epsilon.get<double>()};
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error("config.json: " + std::string(error.what()));
}

}  // namespace gpt2
