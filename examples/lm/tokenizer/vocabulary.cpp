// Both files spell each byte of a token as a printable character.
#include "vocabulary.hpp"

#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "../text.hpp"

namespace gpt2 {
namespace {

using Json = nlohmann::json;
using IdsBySpelling = std::map<std::string, int32_t, std::less<>>;

[[noreturn]] void refuse(const std::string& where, const std::string& reason) {
  throw std::runtime_error(where + ": " + reason);
}

/// Short and on one line, for a message.
std::string shown(std::string_view token) {
  return Json(utf8::replace_invalid(token.substr(0, 80))).dump();
}

/// Printable bytes of Latin-1 stand for themselves, and the others take the code points from 256
/// on.
std::map<std::string, char, std::less<>> bytes_by_spelling() {
  std::map<std::string, char, std::less<>> bytes;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int point = is_printable ? byte : spare++;
    const std::string spelling = point < 0x80
                                     ? std::string{static_cast<char>(point)}
                                     : std::string{static_cast<char>(0xC0 | point >> 6),
                                                   static_cast<char>(0x80 | (point & 0x3F))};
    bytes[spelling] = static_cast<char>(byte);
  }
  return bytes;
}

const auto kBytesBySpelling = bytes_by_spelling();

std::string bytes_of(std::string_view token) {
  std::string bytes;
  examples::for_each_character(token, [&](std::string_view character) {
    const auto found = kBytesBySpelling.find(character);
    if (found == kBytesBySpelling.end()) {
      refuse("vocab.json", "the token " + shown(token) + " has " + examples::described(character) +
                               ", which spells no byte");
    }
    bytes += found->second;
  });
  return bytes;
}

IdsBySpelling parse_ids(const std::string& text) try {
  const auto require_flat = [](int depth, Json::parse_event_t event, const Json&) {
    using enum Json::parse_event_t;
    if (event == array_start || event == (depth == 0 ? value : object_start))
      refuse("vocab.json", "expected one JSON object of tokens and ids, with no nesting");
    return true;
  };
  const Json json = Json::parse(text, require_flat);
  IdsBySpelling ids;
  for (const auto& entry : json.items()) {
    if (!entry.value().is_number_unsigned() || entry.value().get<uint64_t>() >= json.size()) {
      refuse("vocab.json", "expected the id of " + shown(entry.key()) + " to be an integer below " +
                               std::to_string(json.size()) + ", the number of tokens");
    }
    ids[entry.key()] = entry.value().get<int32_t>();
  }
  return ids;
} catch (const Json::exception& error) {
  refuse("vocab.json", utf8::replace_invalid(std::string_view(error.what()).substr(0, 200)));
}

int32_t id_of(const std::string& where, const IdsBySpelling& ids, std::string_view token) {
  const auto found = ids.find(token);
  if (found == ids.end()) refuse(where, "the vocabulary lacks the token " + shown(token));
  return found->second;
}

void add_merges(Vocabulary& vocabulary, const IdsBySpelling& ids, const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  for (size_t number = 1; std::getline(lines, line); ++number) {
    std::string left;
    std::string right;
    std::string extra;
    std::istringstream(line) >> left >> right >> extra;
    if (left.empty() || line.starts_with("#version")) continue;
    const std::string where = "merges.txt, line " + std::to_string(number);
    if (right.empty() || !extra.empty()) refuse(where, "expected two tokens, got " + shown(line));
    vocabulary.merges.try_emplace({id_of(where, ids, left), id_of(where, ids, right)},
                                  Vocabulary::Merge{number, id_of(where, ids, left + right)});
  }
}

/// A merges.txt that is cut short would still encode every text, but not as the model learned it.
void require_all_merges(const Vocabulary& vocabulary, const IdsBySpelling& ids) {
  std::vector<bool> is_made(ids.size());
  for (const int32_t id : vocabulary.id_of_byte) is_made[id] = true;
  for (const auto& [pair, merge] : vocabulary.merges) is_made[merge.result] = true;
  for (const auto& [token, id] : ids) {
    const bool is_special = token.starts_with('<') || token.starts_with('[');
    if (!is_made[id] && !is_special)
      refuse("merges.txt", "no line makes the token " + shown(token) + "; is the file cut short?");
  }
}

}  // namespace

Vocabulary parse_vocabulary(const std::string& vocab_json, const std::string& merges_txt) {
  const IdsBySpelling ids = parse_ids(vocab_json);
  Vocabulary vocabulary;
  vocabulary.tokens.resize(ids.size());
  for (const auto& [token, id] : ids) {
    if (token.empty() || !vocabulary.tokens[id].empty())
      refuse("vocab.json", "expected one token, not empty, for the id " + std::to_string(id));
    vocabulary.tokens[id] = bytes_of(token);
  }
  for (const auto& [spelling, byte] : kBytesBySpelling)
    vocabulary.id_of_byte[static_cast<uint8_t>(byte)] = id_of("vocab.json", ids, spelling);
  if (const auto found = ids.find(kEndOfText); found != ids.end())
    vocabulary.end_of_text = found->second;
  add_merges(vocabulary, ids, merges_txt);
  require_all_merges(vocabulary, ids);
  return vocabulary;
}

}  // namespace gpt2
