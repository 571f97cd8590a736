#include "regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>

#include "../setting.hpp"

namespace lm {
namespace {

PCRE2_SPTR as_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// One element of an Oniguruma pattern, for PCRE2.
std::string translated(const std::string& element, bool is_in_class) {
  // PCRE2's \s includes U+180E, which Unicode no longer counts as a space.
  // Before 10.40 it lacks the property White_Space, which the usual patterns thus do without.
  static const std::string kSpaces = R"(\p{Z}\t-\r\x85)";
  if (element == R"(\s)") return is_in_class ? kSpaces : '[' + kSpaces + ']';
  if (element == R"(\S)") return is_in_class ? R"(\P{White_Space})" : "[^" + kSpaces + ']';
  // PCRE2's \p{Han} includes the punctuation that Han shares with other scripts.
  static const Regex kScript(R"(\A\\[pP]\{[A-Za-z_]{3,}\})");
  if (kScript.find(element)) return element.substr(0, 3) + "sc:" + element.substr(3);

  static const Regex kDiffers(
      R"(\A(?:\\(?![dDfnrtAz]|[pPx]\{)[[:alnum:]])"  // \w, \b, \h and the like
      R"(|\{(?:,\d|.*\}\+|\d+\}\?))"                 // {,2}, {1,2}+ and {2}?
      R"(|\((?!\z|\?(?:i?:|<?[=!]|>))|&&))");        // other options, and intersections
  if (kDiffers.find(element) || (is_in_class && element == "["))
    throw std::invalid_argument(shown(element) + " is not supported");
  return element;
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE where = 0;
  code_.reset(pcre2_compile(as_units(pattern), pattern.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &where, nullptr),
              pcre2_code_free);
  if (!code_) throw std::invalid_argument(message_of(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // if this fails, the pattern is interpreted
}

Regex Regex::from_oniguruma(std::string_view pattern) {
  static const Regex kElement(
      R"((?s)\\[pPx]\{[\w^]*\}|\\.|\[\^?\]?|\{\d*,?\d*\}[+?]?|\((?:\*|\?(?:i:|<?.))|.)");
  static const Regex kElementOfClass(R"((?s)\\[pPx]\{[\w^]*\}|\\.|&&|.)");
  std::string result;
  for (bool is_in_class = false; !pattern.empty();) {
    const Match match = *(is_in_class ? kElementOfClass : kElement).find(pattern);
    const std::string element(pattern.substr(0, match.end));
    result += translated(element, is_in_class);
    is_in_class = is_in_class ? element != "]" : element.starts_with('[');
    pattern.remove_prefix(match.end);
  }
  return Regex(result);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::ispunct(static_cast<uint8_t>(byte))) pattern += '\\';
    pattern += byte;
  }
  return Regex(pattern);
}

std::optional<Regex::Match> Regex::find(std::string_view text, size_t from) const {
  thread_local const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                             pcre2_match_data_free);
  thread_local const std::shared_ptr<pcre2_match_context> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Enough steps to back out of a long run of spaces, but too few for a runaway pattern.
  pcre2_set_match_limit(limits.get(), std::min<size_t>(1'000'000 + 16 * text.size(), UINT32_MAX));
  const auto search = [&](uint32_t options) {
    return pcre2_match(code_.get(), as_units(text), text.size(), from, PCRE2_NO_UTF_CHECK | options,
                       match.get(), limits.get());
  };
  int status = search(0);
  if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0)
    throw std::runtime_error("tokenizer.json: a pattern fails on this text: " + message_of(status));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace lm
