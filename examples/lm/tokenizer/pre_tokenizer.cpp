#include "pre_tokenizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <stdexcept>

#include "spelling.hpp"

namespace lm {
namespace {

using enum Split::Behavior;

/// Contractions, and runs of letters, digits or signs with the space before them.
constexpr std::string_view kGpt2Word =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// Here a sign may lead a word too, each digit stands alone, and line breaks end a piece.
constexpr std::string_view kQwen2Word = R"('(?i:[stmd]|re|ve|ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                        R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Each step is a level of recursion in for_each_word.
constexpr size_t kMaxSteps = 64;

void add_byte_level(PreTokenizer& steps, bool adds_prefix_space, bool cuts_words) {
  if (adds_prefix_space) steps.emplace_back(PrefixSpace{});
  if (cuts_words) steps.emplace_back(Split{Regex::from_oniguruma(kGpt2Word)});
  steps.emplace_back(SpellBytes{});
}

Split::Behavior read_behavior(const Setting& setting) {
  const std::string name = setting.text_or("Isolated");
  if (name == "Isolated") return isolated;
  if (name == "Removed") return removed;
  if (name == "MergedWithPrevious") return merged_with_previous;
  if (name == "MergedWithNext") return merged_with_next;
  if (name == "Contiguous") return contiguous;
  setting.unsupported();
}

Regex read_pattern(const Setting& setting) try {
  return setting["String"] ? Regex::literal(setting["String"].text())
                           : Regex::from_oniguruma(setting["Regex"].text());
} catch (const std::invalid_argument& error) {
  setting.refuse(error.what());
}

void add_steps(PreTokenizer& steps, const Setting& setting) {
  const std::string type = setting["type"].text();
  if (type == "Sequence") {
    for (const Setting& step : setting["pretokenizers"].items()) add_steps(steps, step);
  } else if (type == "ByteLevel") {
    add_byte_level(steps, setting["add_prefix_space"].flag_or(true),
                   setting["use_regex"].flag_or(true));
  } else if (type == "Split") {
    steps.emplace_back(Split{read_pattern(setting["pattern"]), read_behavior(setting["behavior"]),
                             setting["invert"].flag_or(false)});
  } else if (type == "Digits") {
    steps.emplace_back(
        Split{Regex(setting["individual_digits"].flag_or(false) ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Punctuation") {
    steps.emplace_back(Split{Regex(R"([\p{P}$+<=>^`|~])"), read_behavior(setting["behavior"])});
  } else {
    setting["type"].unsupported();
  }
  if (steps.size() > kMaxSteps) setting.refuse("there are too many steps");
}

/// Calls `visit(end, is_match)` for each match and each stretch between matches, in order.
template <class Visit>
void for_each_stretch(const Regex& pattern, std::string_view text, Visit visit) {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const auto match = pattern.find(text, from);
    if (!match) break;
    if (match->begin > done) visit(match->begin, false);
    if (match->end > done) visit(match->end, true);
    from = done = match->end;
    if (match->begin == match->end && from < text.size())  // or it would be found again
      from += utf8proc_utf8class[static_cast<uint8_t>(text[from])];
  }
  if (done < text.size()) visit(text.size(), false);
}

bool joins(Split::Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case merged_with_previous: return !left_matches && right_matches;
    case merged_with_next: return left_matches && !right_matches;
    case contiguous: return left_matches == right_matches;
    default: return false;
  }
}

template <class Visit>
void for_each_piece(const Split& split, std::string_view text, Visit visit) {
  size_t begin = 0;
  size_t end = 0;
  bool last_matches = false;
  const auto finish_piece = [&] {
    if (split.behavior != removed || !last_matches) visit(text.substr(begin, end - begin));
    begin = end;
  };
  for_each_stretch(split.pattern, text, [&](size_t next_end, bool is_match) {
    const bool matches = is_match != split.is_inverted;
    if (!joins(split.behavior, last_matches, matches)) finish_piece();
    end = next_end;
    last_matches = matches;
  });
  finish_piece();
}

}  // namespace

PreTokenizer gpt2_pre_tokenizer(bool adds_prefix_space) {
  PreTokenizer steps;
  add_byte_level(steps, adds_prefix_space, true);
  return steps;
}

PreTokenizer qwen2_pre_tokenizer(bool adds_prefix_space) {
  PreTokenizer steps{Split{Regex::from_oniguruma(kQwen2Word)}};
  add_byte_level(steps, adds_prefix_space, false);
  return steps;
}

PreTokenizer read_pre_tokenizer(const Setting& setting) {
  PreTokenizer steps;
  if (setting) add_steps(steps, setting);
  const auto spells = [](const Step& step) { return std::holds_alternative<SpellBytes>(step); };
  if (std::ranges::count_if(steps, spells) != 1)
    setting.refuse("expected one ByteLevel step, as only byte-level BPE is supported");
  return steps;
}

void for_each_word(std::span<const Step> steps, std::string_view text,
                   const std::function<void(std::string_view)>& visit) {
  if (text.empty()) return;
  const auto pass_on = [&](std::string_view piece) {
    for_each_word(steps.subspan(1), piece, visit);
  };
  if (steps.empty()) {
    visit(text);
  } else if (const auto* split = std::get_if<Split>(&steps.front())) {
    for_each_piece(*split, text, pass_on);
  } else if (std::holds_alternative<SpellBytes>(steps.front())) {
    pass_on(spelled(text));
  } else {
    pass_on((text.starts_with(' ') ? "" : " ") + std::string(text));
  }
}

}  // namespace lm
