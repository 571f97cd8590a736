// A key that is missing or null has the value that transformers gives it.
#include "config.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "../text.hpp"
#include "setting.hpp"

namespace lm {
namespace {

using namespace blksprs;

Setting read_settings(const std::filesystem::path& file) {
  return Setting::parse(file.filename(), examples::read_text(file));
}

// For settings of which only the usual value is implemented.
void require_flag(const Setting& setting, bool usual) {
  if (setting.flag_or(usual) != usual) setting.unsupported();
}
void require_number(const Setting& setting, double usual) {
  if (setting && !setting.is(usual)) setting.unsupported();
}
void require_absent(const Setting& setting) {
  if (setting) setting.unsupported();
}

std::function<Expr(const Expr&)> activation_in(const Setting& setting, const std::string& usual) {
  const std::string name = setting.text_or(usual);
  if (name == "silu" || name == "swish") return silu<Expr>;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return gelu_tanh<Expr>;
  if (name == "gelu") return gelu<Expr>;
  if (name == "relu") return relu<Expr>;
  setting.unsupported();
}

YarnScaling yarn_in(const Setting& rope, int64_t original_length, int64_t positions) {
  const double factor =
      rope["factor"].number(static_cast<double>(positions) / static_cast<double>(original_length));
  YarnScaling yarn{factor, rope["beta_slow"].number(1), rope["beta_fast"].number(32),
                   original_length};
  yarn.rounds = rope["truncate"].flag_or(true);
  const auto growth = [&](const char* key) {
    return 1 + 0.1 * rope[key].number() * std::log(std::max(factor, 1.0));
  };
  if (rope["mscale"].number(0) > 0 && rope["mscale_all_dim"].number(0) > 0)
    yarn.magnitude = growth("mscale") / growth("mscale_all_dim");
  if (rope["attention_factor"]) yarn.magnitude = rope["attention_factor"].number();
  return yarn;
}

RotaryScaling scaling_in(const Setting& rope, const Setting& keys, int64_t positions) {
  const Setting type = rope[rope["rope_type"] ? "rope_type" : "type"];
  constexpr auto kOriginal = "original_max_position_embeddings";
  const int64_t original_length = keys[kOriginal].count(rope[kOriginal].count(positions));
  if (type.text_or("default") == "default") return {};
  if (type.text() == "linear") return LinearScaling{rope["factor"].number()};
  if (type.text() == "yarn") return yarn_in(rope, original_length, positions);
  if (type.text() != "llama3") type.unsupported();
  return Llama3Scaling{rope["factor"].number(), rope["low_freq_factor"].number(),
                       rope["high_freq_factor"].number(), original_length};
}

RotaryOptions rotary_in(const Setting& keys, int64_t positions) {
  const Setting rope = keys[keys["rope_scaling"].size() > 0 ? "rope_scaling" : "rope_parameters"];
  require_number(keys["partial_rotary_factor"], 1);
  require_number(rope["partial_rotary_factor"], 1);
  require_absent(rope["full_attention"]);
  return {.base = rope["rope_theta"].number(keys["rope_theta"].number(10000)),
          .scaling = scaling_in(rope, keys, positions)};
}

void refuse_sliding_layers(const Setting& keys, int64_t layers) {
  for (const Setting& type : keys["layer_types"].items()) {
    if (type.text() != "full_attention") type.unsupported();
  }
  if (!keys["layer_types"] && keys["max_window_layers"].number(28) < static_cast<double>(layers))
    require_flag(keys["use_sliding_window"], false);
}

Config llama_in(const Setting& keys, const std::string& type) {
  Config config{.vocabulary = keys["vocab_size"].count(),
                .width = keys["hidden_size"].count(),
                .hidden = keys["intermediate_size"].count(),
                .layers = keys["num_hidden_layers"].count(),
                .heads = keys["num_attention_heads"].count(),
                .positions = keys["max_position_embeddings"].count(type == "llama" ? 2048 : 32768),
                .is_tied = keys["tie_word_embeddings"].flag_or(false)};
  if (type != "llama") refuse_sliding_layers(keys, config.layers);
  auto& [attention, mlp, norm, experts] = config.block;
  norm.eps = keys["rms_norm_eps"].number(1e-6);
  mlp = {type == "llama" && keys["mlp_bias"].flag_or(false),
         activation_in(keys["hidden_act"], "silu")};
  attention = {
      .bias = type == "qwen2" || keys["attention_bias"].flag_or(false),
      .kv_heads = keys["num_key_value_heads"].count(config.heads),
      .rotary = rotary_in(keys, config.positions),
      .head_size = keys["head_dim"].count(type == "qwen3" ? 128 : config.width / config.heads)};
  if (const Setting kv_heads = keys["num_key_value_heads"]; config.heads % kv_heads.count(1) != 0)
    kv_heads.expected("a divisor of num_attention_heads");
  if (type == "qwen2") attention.output_bias = false;
  if (type == "qwen3") attention.head_norms = norm;
  return config;
}

Config gpt2_in(const Setting& keys, const Shapes& shapes) {
  require_flag(keys["scale_attn_weights"], true);
  require_flag(keys["scale_attn_by_inverse_layer_idx"], false);
  require_flag(keys["add_cross_attention"], false);
  const auto stored = [&](const std::string& name, size_t axis) -> std::optional<int64_t> {
    const auto found = shapes.find(name);
    if (found == shapes.end() || found->second.size() != 2) return {};
    return found->second[axis];
  };
  Config config{.family = Config::Family::gpt2,
                .vocabulary = keys["vocab_size"].count(stored("wte.weight", 0)),
                .width = keys["n_embd"].count(stored("wte.weight", 1)),
                .hidden = keys["n_inner"].count(stored("h.0.mlp.c_fc.weight", 1)),
                .layers = keys["n_layer"].count(),
                .heads = keys["n_head"].count(),
                .positions = keys["n_positions"].count(stored("wpe.weight", 0)),
                .is_tied = keys["tie_word_embeddings"].flag_or(true)};
  if (config.width % config.heads != 0)
    throw std::runtime_error("config.json: n_head does not divide the model's width");
  config.block = {{.kv_heads = config.heads, .head_size = config.width / config.heads},
                  {true, activation_in(keys["activation_function"], "gelu_new")},
                  {keys["layer_norm_epsilon"].number(1e-5)}};
  return config;
}

}  // namespace

Config read_config(const std::filesystem::path& folder, const Shapes& shapes) {
  const Setting keys = read_settings(folder / "config.json");
  require_absent(keys["quantization_config"]);
  require_absent(keys["per_layer_config"]);
  require_flag(keys["is_causal"], true);
  const std::string type = keys["model_type"].text_or(keys["n_layer"] ? "gpt2" : "");
  if (type == "gpt2") return gpt2_in(keys, shapes);
  if (type == "llama" || type == "qwen2" || type == "qwen3") return llama_in(keys, type);
  keys["model_type"].expected("llama, qwen2, qwen3 or gpt2");
}

Writing read_writing(const std::filesystem::path& folder) {
  const std::filesystem::path own = folder / "generation_config.json";
  const Setting keys = read_settings(exists(own) ? own : folder / "config.json");
  for (const char* key : {"num_beams", "typical_p", "guidance_scale"}) require_number(keys[key], 1);
  for (const char* key : {"no_repeat_ngram_size", "min_length", "min_new_tokens", "min_p",
                          "penalty_alpha", "epsilon_cutoff", "eta_cutoff"})
    require_number(keys[key], 0);
  for (const char* key :
       {"bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens",
        "forced_bos_token_id", "forced_eos_token_id", "stop_strings"})
    require_absent(keys[key]);

  Writing writing{.repetition_penalty = keys["repetition_penalty"].number(1)};
  if (keys["do_sample"].flag_or(false)) {
    writing.sampling = {keys["temperature"].number(1), {}, keys["top_p"].number(1)};
    if (!keys["top_k"].is(0)) writing.sampling.top_k = keys["top_k"].count(50);
  }
  const Setting end = keys["eos_token_id"];
  for (const Setting& id : end && !end.is_list() ? std::vector{end} : end.items())
    writing.end_tokens.push_back(id.id());
  return writing;
}

std::string config_for(const std::filesystem::path& folder, DType dtype) {
  const std::string name = dtype == DType::f32 ? "float32" : "bfloat16";
  return read_settings(folder / "config.json").dump_with({{"dtype", name}, {"torch_dtype", name}});
}

}  // namespace lm
