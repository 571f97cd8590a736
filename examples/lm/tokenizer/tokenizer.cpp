// A text is cut into words, and each word's bytes are merged in pairs, in the order of merges.txt.
#include "tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <set>
#include <stdexcept>

#include "../text.hpp"

namespace gpt2 {
namespace {

using Merge = Vocabulary::Merge;

/// GPT-2's words: contractions, and runs of letters, digits or signs with the space before them.
std::vector<std::string_view> words_of(std::string_view text) {
  // PCRE2's \s would include U+180E, which Unicode no longer counts as a space.
  static constexpr std::string_view kWord =
      R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{Z}\t-\r\x85\p{L}\p{N}]+)"
      R"(|[\p{Z}\t-\r\x85]+(?![^\p{Z}\t-\r\x85])|[\p{Z}\t-\r\x85]+)";
  const auto as_units = [](std::string_view x) { return reinterpret_cast<PCRE2_SPTR>(x.data()); };
  int error = 0;
  PCRE2_SIZE where = 0;
  static const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> pattern(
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

}  // namespace

/// The pairs are kept in order of rank, so that a long word is not slow.
void Tokenizer::append_word(std::string_view word, std::vector<int32_t>& ids) const {
  std::map<size_t, int32_t> tokens;           // by where they start
  std::set<std::pair<size_t, size_t>> pairs;  // each one's rank and start
  const auto merge_at = [&](auto left) -> const Merge* {
    if (std::next(left) == tokens.end()) return nullptr;
    const auto found = vocabulary_.merges.find({left->second, std::next(left)->second});
    return found == vocabulary_.merges.end() ? nullptr : &found->second;
  };
  const auto note_pair = [&](auto left) {
    if (const Merge* merge = merge_at(left)) pairs.emplace(merge->rank, left->first);
  };
  for (size_t at = 0; at < word.size(); ++at)
    tokens[at] = vocabulary_.id_of_byte[static_cast<uint8_t>(word[at])];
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
  examples::require_valid("the text", text);
  std::vector<int32_t> ids;
  while (true) {
    const size_t end = end_of_text() < 0 ? std::string_view::npos : text.find(kEndOfText);
    for (const std::string_view word : words_of(text.substr(0, end))) append_word(word, ids);
    if (end == std::string_view::npos) return ids;
    ids.push_back(end_of_text());
    text.remove_prefix(end + kEndOfText.size());
  }
}

std::string Tokenizer::decode(const std::vector<int32_t>& ids) const {
  std::string bytes;
  for (const int32_t id : ids) bytes += vocabulary_.tokens.at(id);
  return utf8::replace_invalid(bytes);
}

}  // namespace gpt2
