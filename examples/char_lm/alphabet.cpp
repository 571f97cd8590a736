#include "alphabet.hpp"

#include <stdexcept>

#include "../text.hpp"

namespace char_lm {

Alphabet::Alphabet(std::string_view text) {
  examples::for_each_character(text, [&](std::string_view character) {
    if (ids_.try_emplace(std::string(character), ids_.size()).second)
      characters_.emplace_back(character);
  });
}

std::string Alphabet::joined() const {
  std::string text;
  for (const std::string& character : characters_) text += character;
  return text;
}

std::vector<int32_t> Alphabet::ids_of(std::string_view text) const {
  std::vector<int32_t> ids;
  ids.reserve(utf8::distance(text.begin(), text.end()));
  examples::for_each_character(text, [&](std::string_view character) {
    const auto found = ids_.find(character);
    if (found == ids_.end())
      throw std::runtime_error("the model's text had no " + examples::described(character));
    ids.push_back(found->second);
  });
  return ids;
}

}  // namespace char_lm
