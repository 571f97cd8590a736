// A text is cut into words, and each word's bytes are merged in pairs, in the order of merges.txt.
// The files spell each byte as a printable character.
#include "tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "../utf8.hpp"

namespace gpt2 {
namespace {

constexpr std::string_view kEndOfText = "<|endoftext|>";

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

std::string unspelled(std::string_view token) {
  static const auto kBytes = bytes_by_spelling();
  std::string bytes;
  for (const std::string_view character : utf8::characters(token)) {
    const auto found = kBytes.find(character);
    if (found == kBytes.end())
      throw std::runtime_error("vocab.json: this is not a byte-level vocabulary");
    bytes += found->second;
  }
  return bytes;
}

/// GPT-2's words: contractions, and runs of letters, digits or signs with the space before them.
std::vector<std::string_view> words_of(std::string_view text) {
  // PCRE2's \s would include U+180E, which Unicode no longer counts as a space.
  static constexpr std::string_view kWord =
      R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{Z}\t-\r\x85\p{L}\p{N}]+)"
      R"(|[\p{Z}\t-\r\x85]+(?![^\p{Z}\t-\r\x85])|[\p{Z}\t-\r\x85]+)";
  const auto as_units = [](std::string_view x) { return reinterpret_cast<PCRE2_SPTR>(x.data()); };
  int error = 0;
  PCRE2_SIZE where = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> pattern(
      pcre2_compile(as_units(kWord), kWord.size(), PCRE2_UTF | PCRE2_ANCHORED, &error, &where,
                    nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<std::string_view> words;
  for (; !text.empty(); text.remove_prefix(words.back().size())) {
    if (pcre2_match(pattern.get(), as_units(text), text.size(), 0, PCRE2_NO_UTF_CHECK, match.get(),
                    nullptr) < 0)
      throw std::runtime_error("PCRE2 cannot cut the text into words");
    words.push_back(text.substr(0, pcre2_get_ovector_pointer(match.get())[1]));
  }
  return words;
}

std::map<std::string, int32_t, std::less<>> parse_vocabulary(const std::string& text) {
  const auto flat = [](int depth, auto&&...) {
    if (depth > 1) throw std::runtime_error("vocab.json: expected no nesting");
    return true;
  };
  const auto json = nlohmann::json::parse(text, flat, false);
  if (!json.is_object()) throw std::runtime_error("vocab.json: expected a JSON object");
  std::map<std::string, int32_t, std::less<>> ids;
  for (const auto& entry : json.items()) {
    if (!entry.value().is_number_unsigned() || entry.value().get<uint64_t>() >= json.size())
      throw std::runtime_error("vocab.json: expected ids below the number of tokens");
    ids[entry.key()] = entry.value().get<int32_t>();
  }
  return ids;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& vocabulary, std::string_view merges) {
  const auto ids = parse_vocabulary(vocabulary);
  const auto id_of = [&](std::string_view token) {
    const auto found = ids.find(token);
    if (found == ids.end())
      throw std::runtime_error("vocab.json lacks the token " + utf8::repaired(token.substr(0, 80)));
    return found->second;
  };
  bytes_of_.resize(ids.size());
  for (const auto& [token, id] : ids) {
    if (token.empty() || !bytes_of_[id].empty())
      throw std::runtime_error("vocab.json: expected one token for each id");
    bytes_of_[id] = unspelled(token);
  }
  for (const auto& [spelling, byte] : bytes_by_spelling())
    id_of_byte_[static_cast<uint8_t>(byte)] = id_of(spelling);
  if (ids.contains(kEndOfText)) end_of_text_ = id_of(kEndOfText);

  while (!merges.empty()) {
    std::string_view line = merges.substr(0, merges.find('\n'));
    merges.remove_prefix(std::min(line.size() + 1, merges.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with("#version")) continue;
    const size_t space = line.find(' ');
    if (space == std::string_view::npos)
      throw std::runtime_error("merges.txt: expected two tokens on each line");
    const std::string left(line.substr(0, space));
    const std::string right(line.substr(space + 1));
    merges_.try_emplace({id_of(left), id_of(right)}, Merge{merges_.size(), id_of(left + right)});
  }
}

/// The pairs are kept in order of rank, so that a long word is not slow.
void Tokenizer::append_word(std::string_view word, std::vector<int32_t>& ids) const {
  std::map<size_t, int32_t> tokens;           // by where they start
  std::set<std::pair<size_t, size_t>> pairs;  // each one's rank and start
  const auto merge_at = [&](auto left) -> const Merge* {
    if (std::next(left) == tokens.end()) return nullptr;
    const auto found = merges_.find({left->second, std::next(left)->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto note_pair = [&](auto left) {
    if (const Merge* merge = merge_at(left)) pairs.emplace(merge->rank, left->first);
  };
  for (size_t at = 0; at < word.size(); ++at)
    tokens[at] = id_of_byte_[static_cast<uint8_t>(word[at])];
  for (auto left = tokens.begin(); left != tokens.end(); ++left) note_pair(left);
  while (!pairs.empty()) {
    const auto [rank, start] = pairs.extract(pairs.begin()).value();
    const auto left = tokens.find(start);
    const Merge* merge = left == tokens.end() ? nullptr : merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has taken one of the two
    left->second = merge->result;
    tokens.erase(std::next(left));
    note_pair(left);
    if (left != tokens.begin()) note_pair(std::prev(left));
  }
  for (const auto& [start, id] : tokens) ids.push_back(id);
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  utf8::require_valid("the text", text);
  std::vector<int32_t> ids;
  while (true) {
    const size_t end = end_of_text_ < 0 ? std::string_view::npos : text.find(kEndOfText);
    for (const std::string_view word : words_of(text.substr(0, end))) append_word(word, ids);
    if (end == std::string_view::npos) return ids;
    ids.push_back(end_of_text_);
    text.remove_prefix(end + kEndOfText.size());
  }
}

std::string Tokenizer::decode(const std::vector<int32_t>& ids) const {
  std::string bytes;
  for (const int32_t id : ids) bytes += bytes_of_.at(id);
  return utf8::repaired(bytes);
}

}  // namespace gpt2
