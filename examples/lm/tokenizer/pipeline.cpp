// Puts the stages together as transformers 5 does.
#include "pipeline.hpp"

#include <algorithm>

#include "folder.hpp"
#include "nfc.hpp"

namespace lm {
namespace {

using enum TokenizerClass;

bool is_nfc(const Setting& normalizer) {
  if (!normalizer) return false;
  const std::string type = normalizer["type"].text();
  if (type != "NFC" && type != "Sequence") normalizer["type"].unsupported();
  bool result = type == "NFC";
  for (const Setting& step : normalizer["normalizers"].items()) result |= is_nfc(step);
  return result;
}

/// Gives the number of places for the text.
int read_post_processor(Pipeline& pipeline, const Setting& processor) {
  if (!processor) return 0;
  const std::string type = processor["type"].text();
  int texts = 0;
  if (type == "Sequence") {
    for (const Setting& step : processor["processors"].items())
      texts += read_post_processor(pipeline, step);
  } else if (type == "TemplateProcessing") {
    for (const Setting& part : processor["single"].items()) {
      if (part["Sequence"]) {
        ++texts;
        continue;
      }
      const Setting ids = processor["special_tokens"][part["SpecialToken"]["id"].text()]["ids"];
      if (!ids) ids.expected("a list");
      for (const Setting& id : ids.items()) {
        if (id.id() >= std::ssize(pipeline.tokens)) id.expected("the id of a token");
        (texts == 0 ? pipeline.prefix : pipeline.suffix).push_back(id.id());
      }
    }
    if (texts == 0) processor["single"].refuse("expected a place for the text");
  } else if (type != "ByteLevel") {  // which only adjusts offsets
    processor["type"].unsupported();
  }
  if (texts > 1) processor.refuse("expected only one place for the text");
  return texts;
}

void read_stages(Pipeline& pipeline, const Folder& folder, const Tokenizer::Files& files) {
  const Setting& json = folder.tokenizer_json();
  const TokenizerClass kind = folder.tokenizer_class();
  if (json["model"]["type"].text_or("BPE") != "BPE") json["model"]["type"].unsupported();
  if (kind == generic) {
    pipeline.uses_nfc = is_nfc(json["normalizer"]);
    pipeline.pre_tokenizer = read_pre_tokenizer(json["pre_tokenizer"]);
  } else {
    const bool adds_space = folder.config()["add_prefix_space"].flag_or(false);
    pipeline.uses_nfc = kind == qwen2;
    pipeline.pre_tokenizer = (kind == qwen2 ? qwen2_pre_tokenizer : gpt2_pre_tokenizer)(adds_space);
  }
  pipeline.vocabulary =
      folder.has_tokenizer_json()
          ? Vocabulary::from_model(json["model"], kind == generic)
          : Vocabulary::from_files(files.at("vocab.json"), files.at("merges.txt"));
  pipeline.tokens = pipeline.vocabulary.tokens();
}

/// The ids in the files only set the order: each new token gets the next id, so gaps close.
void add_tokens(Pipeline& pipeline, std::map<std::string, AddedToken>& added,
                const std::vector<AddedToken>& tokens) {
  int32_t next_id = pipeline.vocabulary.count();
  for (const auto& [content, token] : added) next_id = std::max(next_id, token.id + 1);
  for (AddedToken token : tokens) {
    if (token.content.empty()) continue;
    if (const auto earlier = added.find(token.content); earlier != added.end()) {
      token.id = earlier->second.id;
      token.is_special |= earlier->second.is_special;
    } else if (const auto id = pipeline.vocabulary.find(token.content)) {
      token.id = *id;
    } else {
      token.id = next_id++;
      if (token.id >= std::ssize(pipeline.tokens)) pipeline.tokens.resize(token.id + 1);
      pipeline.tokens[token.id] = token.content;
    }
    added[token.content] = token;
  }
}

}  // namespace

Pipeline read_pipeline(const Tokenizer::Files& files) {
  const Folder folder(files);
  const Setting& config = folder.config();
  Pipeline pipeline;
  read_stages(pipeline, folder, files);

  std::map<std::string, AddedToken> added;
  add_tokens(pipeline, added, folder.built_in_tokens());
  // A class's default tokens must not make a bare vocab.json larger than its model.
  if (folder.has_tokenizer_json() || files.contains("tokenizer_config.json") ||
      pipeline.vocabulary.find(kEndOfText))
    add_tokens(pipeline, added, folder.configured_tokens());
  const bool splits_special = config["split_special_tokens"].flag_or(false);
  for (auto [content, token] : added) {
    if (token.is_special && splits_special) token.id = -1;
    if (token.is_normalized && pipeline.uses_nfc) token.content = nfc(content);
    (token.is_normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).add(token);
  }

  const auto id_of = [&](const std::optional<AddedToken>& token) -> std::optional<int32_t> {
    if (!token) return std::nullopt;
    const auto found = added.find(token->content);
    return found != added.end() ? found->second.id : pipeline.vocabulary.find(token->content);
  };
  const auto start = id_of(folder.token_for("bos_token"));
  const auto end = id_of(folder.token_for("eos_token"));
  pipeline.end_token = end ? end : id_of(AddedToken{kEndOfText});
  if (folder.has_tokenizer_json()) {
    read_post_processor(pipeline, folder.tokenizer_json()["post_processor"]);
  } else {
    if (start && config["add_bos_token"].flag_or(false)) pipeline.prefix = {*start};
    if (end && config["add_eos_token"].flag_or(false)) pipeline.suffix = {*end};
  }
  return pipeline;
}

}  // namespace lm
