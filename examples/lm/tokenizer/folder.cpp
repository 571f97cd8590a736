#include "folder.hpp"

#include <algorithm>
#include <charconv>

namespace lm {
namespace {

using enum TokenizerClass;

/// In the order in which their tokens get ids.
const std::vector<std::string> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};

Setting parse_if(bool counts, const Tokenizer::Files& files, const std::string& name) {
  return counts && files.contains(name) ? Setting::parse(name, files.at(name))
                                        : Setting::parse(name, "{}");
}

TokenizerClass choose_class(const Setting& config, const Setting& model_config) {
  const std::string model = model_config["model_type"].text_or("");
  // For these two, transformers distrusts the class that the folder names.
  if (model == "qwen2") return qwen2;
  if (model == "mistral") {
    if (config["fix_mistral_regex"].flag_or(false)) config["fix_mistral_regex"].unsupported();
    return generic;
  }
  const Setting named = (config["tokenizer_class"] ? config : model_config)["tokenizer_class"];
  if (!named) return model == "gpt2" ? gpt2 : model.starts_with("qwen") ? qwen2 : generic;
  std::string_view name = named.text();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (name == "GPT2Tokenizer") return gpt2;
  if (name == "Qwen2Tokenizer") return qwen2;
  if (name == "PreTrainedTokenizer" || name == "TokenizersBackend") return generic;
  named.expected("GPT2Tokenizer, Qwen2Tokenizer, PreTrainedTokenizerFast or TokenizersBackend");
}

AddedToken read_token(const Setting& setting, bool is_special_by_default) {
  if (setting.is_text()) return {setting.text()};
  const bool is_special = setting["special"].flag_or(is_special_by_default);
  return {.content = setting["content"].text(),
          .is_special = is_special,
          .is_normalized = setting["normalized"].flag_or(!is_special),
          .strips_left = setting["lstrip"].flag_or(false),
          .strips_right = setting["rstrip"].flag_or(false),
          .is_single_word = setting["single_word"].flag_or(false)};
}

std::vector<AddedToken> read_tokens(const Setting& list, bool are_special_by_default) {
  std::vector<AddedToken> tokens;
  for (const Setting& item : list.items())
    tokens.push_back(read_token(item, are_special_by_default));
  return tokens;
}

std::set<std::string> contents_of(const std::vector<AddedToken>& tokens) {
  std::set<std::string> contents;
  for (const AddedToken& token : tokens) contents.insert(token.content);
  return contents;
}

}  // namespace

Folder::Folder(const Tokenizer::Files& files)
    : has_tokenizer_json_(files.contains("tokenizer.json")),
      tokenizer_json_(parse_if(true, files, "tokenizer.json")),
      config_(parse_if(true, files, "tokenizer_config.json")),
      special_tokens_map_(
          parse_if(!config_.has("added_tokens_decoder"), files, "special_tokens_map.json")),
      added_tokens_json_(
          parse_if(!config_.has("added_tokens_decoder"), files, "added_tokens.json")),
      class_(choose_class(config_, parse_if(true, files, "config.json"))) {
  if (!has_tokenizer_json_ && class_ == generic) class_ = gpt2;
}

Setting Folder::role_setting(const std::string& role) const {
  return (special_tokens_map_.has(role) ? special_tokens_map_ : config_)[role];
}

std::optional<AddedToken> Folder::token_for(const std::string& role) const {
  if (const Setting token = role_setting(role)) return read_token(token, true);
  if (special_tokens_map_.has(role) || config_.has(role)) return std::nullopt;
  const char* third_default = class_ == gpt2 ? "bos_token" : "pad_token";
  if (class_ != generic && (role == "eos_token" || role == "unk_token" || role == third_default))
    return AddedToken{kEndOfText};
  if (const Setting padding = tokenizer_json_["padding"][role]; padding && class_ == generic)
    return read_token(padding, true);
  return std::nullopt;
}

std::vector<AddedToken> Folder::tokens_with_roles() const {
  std::vector<AddedToken> tokens;
  for (const std::string& role : kRoles) {
    if (const auto token = token_for(role)) tokens.push_back(*token);
  }
  // A model may have roles of its own, such as "image_token".
  config_.for_each_member([&](const std::string& key, const Setting& value) {
    const bool is_token = value.is_text() || (value.is_object() && value.has("content"));
    if (is_token && key.ends_with("_token") && std::ranges::count(kRoles, key) == 0)
      tokens.push_back(read_token(value, true));
  });
  if (const Setting more = config_["extra_special_tokens"]; more.is_object()) {
    more.for_each_member([&](const std::string&, const Setting& value) {
      tokens.push_back(read_token(value, true));
    });
  }
  return tokens;
}

/// Special tokens without a role. Their list has had two names and two homes.
std::vector<AddedToken> Folder::extra_tokens() const {
  Setting list = config_[config_.has("extra_special_tokens") ? "extra_special_tokens"
                                                             : "additional_special_tokens"];
  if (!list.is_list()) list = special_tokens_map_["additional_special_tokens"];
  return read_tokens(list, true);
}

std::map<int32_t, AddedToken> Folder::numbered_tokens(const std::set<std::string>& special) const {
  std::map<int32_t, AddedToken> tokens;
  config_["added_tokens_decoder"].for_each_member(
      [&](const std::string& key, const Setting& token) {
        int32_t id = 0;
        const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
        if (error != std::errc() || *end != '\0') token.refuse("expected the key to be an id");
        tokens[id] = read_token(token, false);
      });
  if (config_.has("added_tokens_decoder")) return tokens;
  added_tokens_json_.for_each_member([&](const std::string& content, const Setting& id) {
    tokens[id.id()] = {content, special.contains(content), !special.contains(content)};
  });
  for (const Setting& token : tokenizer_json_["added_tokens"].items())
    tokens[token["id"].id()] = read_token(token, false);
  return tokens;
}

std::vector<AddedToken> Folder::built_in_tokens() const {
  return class_ == generic ? read_tokens(tokenizer_json_["added_tokens"], false)
                           : std::vector<AddedToken>();
}

std::vector<AddedToken> Folder::configured_tokens() const {
  std::vector<AddedToken> special = tokens_with_roles();
  const std::set<std::string> with_roles = contents_of(special);
  std::ranges::move(extra_tokens(), std::back_inserter(special));

  std::vector<AddedToken> tokens;
  for (const auto& [id, token] : numbered_tokens(contents_of(special))) tokens.push_back(token);
  std::set<std::string> listed = contents_of(tokens);
  listed.merge(contents_of(built_in_tokens()));
  for (const AddedToken& token : special) {
    if (!listed.contains(token.content)) tokens.push_back(token);
  }
  for (AddedToken& token : tokens) token.is_special |= with_roles.contains(token.content);
  if (class_ == qwen2) {  // it resets their options
    for (const AddedToken& token : special) tokens.push_back({token.content});
  }
  return tokens;
}

}  // namespace lm
