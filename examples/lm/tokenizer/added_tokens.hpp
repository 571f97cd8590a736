// Tokens such as <|endoftext|>, which are found whole in a text before it is cut into words.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace lm {

struct AddedToken {
  std::string content;
  bool is_special = true;
  /// Whether it is looked for after the text has been normalised, or before.
  bool is_normalized = false;
  /// Whether it swallows the spaces on that side.
  bool strips_left = false;
  bool strips_right = false;
  /// Whether it counts only where no letter or digit touches it.
  bool is_single_word = false;
  int32_t id = -1;
};

class AddedTokens {
 public:
  /// One with the id -1 stays text, but still hides the tokens that overlap it.
  void add(const AddedToken& token);

  /// Reports the tokens in a valid text and the stretches between them, in order. The leftmost
  /// token wins, and then the longest.
  void split(std::string_view text, const std::function<void(int32_t)>& on_token,
             const std::function<void(std::string_view)>& on_text) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::map<std::string, AddedToken, std::less<>> tokens_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_by_first_byte_;
};

}  // namespace lm
