// Cuts a text into words, which no token crosses, and spells their bytes.
#pragma once

#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "../setting.hpp"
#include "regex.hpp"

namespace lm {

/// Cuts at both ends of each match, unless `behavior` joins it to a neighbour.
struct Split {
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  Regex pattern;
  Behavior behavior = Behavior::isolated;
  /// Whether the text between the matches takes their role.
  bool is_inverted = false;
};
/// Puts a space before a piece that starts with none.
struct PrefixSpace {};
struct SpellBytes {};

/// Each step works on every piece that the one before it gives. Exactly one is SpellBytes.
using Step = std::variant<Split, PrefixSpace, SpellBytes>;
using PreTokenizer = std::vector<Step>;

PreTokenizer gpt2_pre_tokenizer(bool adds_prefix_space);
PreTokenizer qwen2_pre_tokenizer(bool adds_prefix_space);
/// From `pre_tokenizer` in tokenizer.json.
PreTokenizer read_pre_tokenizer(const Setting& setting);

void for_each_word(std::span<const Step> steps, std::string_view text,
                   const std::function<void(std::string_view)>& visit);

}  // namespace lm
