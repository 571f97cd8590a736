#include "folder.hpp"

#include <algorithm>
#include <fstream>
#include <stdexcept>

namespace lm {
namespace {

namespace fs = std::filesystem;

fs::path weights_in(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (exists(folder / name)) return folder / name;
  }
  throw std::runtime_error(folder.string() +
                           " has neither model.safetensors nor model.safetensors.index.json");
}

/// A model without a head is saved without the prefix.
std::string without_prefix(const std::string& name) {
  const bool has_prefix = name.starts_with("model.") || name.starts_with("transformer.");
  return has_prefix ? name.substr(name.find('.') + 1) : name;
}

/// Older files also hold what can be computed.
bool is_no_weight(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".inv_freq");
}

}  // namespace

std::unique_ptr<Model> load_model(const fs::path& folder, Device device, DType dtype) {
  const fs::path file = weights_in(folder);
  const Shapes stored = stored_shapes(file);
  Shapes shapes;
  for (const auto& [name, shape] : stored) shapes[without_prefix(name)] = shape;
  Config config = read_config(folder, shapes);
  const auto mismatch = [&](const std::string& what) {
    return std::runtime_error("config.json does not match " + file.filename().string() +
                              ", which " + what);
  };
  if (config.layers > std::ssize(shapes)) throw mismatch("has fewer layers");
  // As in transformers, a stored head that differs from the embeddings counts even if it is tied.
  const bool may_tie = config.is_tied && shapes.contains(Model::kHeadName);
  if (may_tie) config.is_tied = false;

  const nn::Placement placement({device, dtype, /*initialises=*/false});
  std::unique_ptr<Model> model = Model::of(config);
  Model::Weights wanted = model->weights();
  Model::Weights targets;
  for (const auto& [name, shape] : stored) {
    if (is_no_weight(name)) continue;
    const auto target = wanted.extract(without_prefix(name));
    if (!target) throw mismatch("also has " + name);
    targets[name] = target.mapped();
  }
  if (!wanted.empty()) throw mismatch("lacks " + wanted.begin()->first);
  load_into(file, targets);
  if (may_tie) model->tie_if_equal();
  model->eval();
  return model;
}

void save_model(const Model& model, const fs::path& original, const fs::path& out) {
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "vocab.json", "merges.txt", "chat_template.jinja", "generation_config.json"}) {
    fs::remove(out / name);  // an earlier copy may be read-only
    if (exists(original / name)) fs::copy_file(original / name, out / name);
  }
  std::ofstream config(out / "config.json");
  if (!(config << config_for(original, model.options().dtype) << std::flush))
    throw std::runtime_error("cannot write " + (out / "config.json").string());
  // The weights come last and at once, so a folder that has them is whole.
  Archive archive{.metadata = {{"format", "pt"}}};
  for (const auto& [name, weight] : model.weights())
    archive.tensors[name == Model::kHeadName ? name : model.prefix() + name] = weight;
  save(out / "model.safetensors", archive);
}

std::vector<int32_t> ids_for(const Model& model, const Tokenizer& tokenizer,
                             std::string_view text) {
  std::vector<int32_t> ids = tokenizer.encode(text);
  const int64_t known = model.config().vocabulary;
  if (const auto found = std::ranges::find_if(ids, [&](int32_t id) { return id >= known; });
      found != ids.end()) {
    throw std::runtime_error("the tokenizer gives the id " + std::to_string(*found) +
                             ", but the model has " + std::to_string(known) + " tokens");
  }
  return ids;
}

}  // namespace lm
