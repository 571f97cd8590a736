#include "added_tokens.hpp"

#include <utf8cpp/utf8.h>

#include <algorithm>

#include "regex.hpp"

namespace lm {
namespace {

bool starts_with_word(std::string_view text) {
  static const Regex kWord(R"(\A[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return kWord.find(text).has_value();
}

size_t leading_spaces(std::string_view text) {
  static const Regex kSpaces(R"(\A[\p{Z}\t-\r\x85]*)");
  return kSpaces.find(text)->end;
}

std::string_view last_character(std::string_view text) {
  const auto* start = text.end();
  if (!text.empty()) utf8::prior(start, text.begin());
  return {start, text.end()};
}

std::string_view without_trailing_spaces(std::string_view text) {
  while (const size_t size = leading_spaces(last_character(text))) text.remove_suffix(size);
  return text;
}

}  // namespace

void AddedTokens::add(const AddedToken& token) {
  tokens_.emplace(token.content, token);
  lengths_by_first_byte_[static_cast<uint8_t>(token.content.front())].insert(token.content.size());
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  for (const size_t length : lengths_by_first_byte_[static_cast<uint8_t>(text.front())]) {
    const auto found = tokens_.find(text.substr(0, length));
    if (found != tokens_.end()) return &found->second;
  }
  return nullptr;
}

void AddedTokens::split(std::string_view text, const std::function<void(int32_t)>& on_token,
                        const std::function<void(std::string_view)>& on_text) const {
  size_t done = 0;  // passes `at` where a token has swallowed spaces
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const AddedToken* token = longest_at_start(text.substr(at));
    at += token ? token->content.size() : 1;
    if (!token || token->id < 0) continue;
    if (token->is_single_word && (starts_with_word(last_character(text.substr(0, begin))) ||
                                  starts_with_word(text.substr(at))))
      continue;
    if (begin > done) {
      const std::string_view before = text.substr(done, begin - done);
      on_text(token->strips_left ? without_trailing_spaces(before) : before);
    }
    on_token(token->id);
    done = token->strips_right ? std::max(at, done) : at;
    if (token->strips_right) done += leading_spaces(text.substr(done));
  }
  on_text(text.substr(done));
}

}  // namespace lm
