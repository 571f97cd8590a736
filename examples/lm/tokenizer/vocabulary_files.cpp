// Reads a vocabulary from tokenizer.json, or from vocab.json and merges.txt.
#include <sstream>
#include <stdexcept>

#include "../../text.hpp"
#include "../json.hpp"
#include "spelling.hpp"
#include "vocabulary.hpp"

namespace lm {
namespace {

[[noreturn]] void refuse(const std::string& where, const std::string& reason) {
  throw std::runtime_error(where + ": " + reason);
}

std::string lacks(std::string_view token) {
  return "the vocabulary lacks the token " + shown(token);
}

std::string token_of_byte(int byte) { return spelled(std::string(1, static_cast<char>(byte))); }

/// Older files join the two tokens with a space.
std::pair<std::string, std::string> read_merge(const Setting& merge) {
  if (merge.is_text()) {
    const std::string& text = merge.text();
    const size_t space = text.find(' ');
    if (space != std::string::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<Setting> pair = merge.items(); pair.size() == 2) {
    return {pair[0].text(), pair[1].text()};
  }
  merge.expected("two tokens");
}

void require_plain_bpe(const Setting& model) {
  if (model["dropout"] && !model["dropout"].is(0)) model["dropout"].unsupported();
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text_or("").empty()) model[affix].unsupported();
  }
}

/// The token that stands for a byte without its own.
std::optional<int32_t> unknown_token(const Setting& model, const Vocabulary& vocabulary) {
  if (model["byte_fallback"].flag_or(false)) model["byte_fallback"].unsupported();
  const Setting token = model["unk_token"];
  if (!token) return std::nullopt;
  if (model["fuse_unk"].flag_or(false)) model["fuse_unk"].unsupported();
  if (!vocabulary.find(token.text())) token.refuse(lacks(token.text()));
  return vocabulary.find(token.text());
}

Json parse_vocab_json(const std::string& text) try {
  return Json::parse(text, [](int depth, Json::parse_event_t event, const Json&) {
    using enum Json::parse_event_t;
    if (event == array_start || event == (depth == 0 ? value : object_start))
      refuse("vocab.json", "expected one JSON object of tokens and ids, with no nesting");
    return true;
  });
} catch (const Json::exception& error) {
  refuse("vocab.json", utf8::replace_invalid(std::string_view(error.what()).substr(0, 200)));
}

void require_spells_bytes(std::string_view token) {
  examples::for_each_character(token, [&](std::string_view character) {
    if (bytes_spelled_by(character)) return;
    refuse("vocab.json", "the token " + shown(token) + " has " + examples::described(character) +
                             ", which spells no byte");
  });
}

/// The tokens of vocab.json, by id.
std::vector<std::string> parse_tokens(const std::string& text) {
  const Json json = parse_vocab_json(text);
  std::vector<std::string> tokens(json.size());
  for (const auto& [token, value] : json.get_ref<const Json::object_t&>()) {
    if (!value.is_number_unsigned() || value.get<uint64_t>() >= json.size()) {
      refuse("vocab.json", "expected the id of " + shown(token) + " to be an integer below " +
                               std::to_string(json.size()) + ", the number of tokens");
    }
    const auto id = value.get<size_t>();
    if (token.empty() || !tokens[id].empty())
      refuse("vocab.json", "expected one token, not empty, for the id " + std::to_string(id));
    require_spells_bytes(token);
    tokens[id] = token;
  }
  return tokens;
}

}  // namespace

Vocabulary Vocabulary::from_model(const Setting& model, bool reads_options) {
  Vocabulary vocabulary;
  if (reads_options) {
    require_plain_bpe(model);
    vocabulary.takes_whole_words_ = model["ignore_merges"].flag_or(false);
  }
  if (!model["vocab"].is_object()) model["vocab"].expected("an object");
  if (!model["merges"].is_list()) model["merges"].expected("a list");
  vocabulary.ids_.reserve(model["vocab"].size());
  vocabulary.merges_.reserve(model["merges"].size());
  model["vocab"].for_each_member(
      [&](const std::string& token, const Setting& id) { vocabulary.ids_[token] = id.id(); });
  for (int byte = 0; byte < 256; ++byte) {
    auto& id = vocabulary.id_of_byte_[byte];
    id = vocabulary.find(token_of_byte(byte));
    if (!id && reads_options) id = unknown_token(model, vocabulary);
  }
  model["merges"].for_each_item([&](const Setting& merge) {
    const auto [left, right] = read_merge(merge);
    if (const auto lacking = vocabulary.add_merge(left, right)) merge.refuse(lacks(*lacking));
  });
  return vocabulary;
}

Vocabulary Vocabulary::from_files(const std::string& vocab_json, const std::string& merges_txt) {
  Vocabulary vocabulary;
  const std::vector<std::string> tokens = parse_tokens(vocab_json);
  for (int32_t id = 0; id < std::ssize(tokens); ++id) vocabulary.ids_[tokens[id]] = id;
  std::vector<bool> is_made(tokens.size());
  for (int place = 0; place < 256; ++place) {
    const int byte = (place + '!') % 256;  // a message names a readable token if it can
    const auto id = vocabulary.id_of_byte_[byte] = vocabulary.find(token_of_byte(byte));
    if (!id) refuse("vocab.json", lacks(token_of_byte(byte)));
    is_made[*id] = true;
  }

  std::istringstream lines(merges_txt);
  std::string line;
  for (size_t number = 1; std::getline(lines, line); ++number) {
    std::string left;
    std::string right;
    std::string extra;
    std::istringstream(line) >> left >> right >> extra;
    if (left.empty() || line.starts_with("#version")) continue;
    const std::string where = "merges.txt, line " + std::to_string(number);
    if (right.empty() || !extra.empty()) refuse(where, "expected two tokens, got " + shown(line));
    if (const auto lacking = vocabulary.add_merge(left, right)) refuse(where, lacks(*lacking));
    is_made[*vocabulary.find(left + right)] = true;
  }

  // A merges.txt that is cut short would still encode every text, but not as the model learned it.
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (is_made[id] || tokens[id].starts_with('<') || tokens[id].starts_with('[')) continue;
    refuse("merges.txt",
           "no line makes the token " + shown(tokens[id]) + "; is the file cut short?");
  }
  return vocabulary;
}

}  // namespace lm
