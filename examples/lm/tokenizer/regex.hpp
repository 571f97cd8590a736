#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace lm {

/// A pattern that is not valid or not supported is a std::invalid_argument.
class Regex {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  /// In PCRE2's syntax.
  explicit Regex(std::string_view pattern);
  /// In the syntax of tokenizer.json. What the two read differently is translated or refused.
  static Regex from_oniguruma(std::string_view pattern);
  static Regex literal(std::string_view text);

  /// The first match in a valid text that begins at `from` or later.
  std::optional<Match> find(std::string_view text, size_t from = 0) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lm
