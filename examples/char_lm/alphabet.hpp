#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace char_lm {

/// A text's distinct characters, numbered as they first appear.
class Alphabet {
 public:
  explicit Alphabet(std::string_view text);

  int64_t size() const { return std::ssize(characters_); }
  const std::string& operator[](int32_t id) const { return characters_[id]; }
  /// A text that gives this alphabet.
  std::string joined() const;
  /// Of a valid text. Throws std::runtime_error for a character that it lacks.
  std::vector<int32_t> ids_of(std::string_view text) const;

 private:
  std::vector<std::string> characters_;
  std::map<std::string, int32_t, std::less<>> ids_;
};

}  // namespace char_lm
