// What the fuzzers do with one input, and the inputs that they start from. A target returns whether
// the reader took the input, and throws if what it read is not sound.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace fuzzing {

/// The input is a safetensors file. So that a header can be mutated without its length, one that
/// starts with `{` is a header, a line break and the data.
bool load_and_use(std::string_view input);
std::vector<std::string> archive_seeds();

/// The input is vocab.json, merges.txt and a text, with a form feed between them. A vocab.json that
/// starts with a comma continues `byte_tokens()`. If the second part starts with `{`, the two are
/// tokenizer.json and tokenizer_config.json, and an `@` in the first stands for `byte_tokens()`.
bool encode_and_decode(std::string_view input);
std::vector<std::string> tokenizer_seeds();

/// The start of a vocab.json, in which each byte has its GPT-2 id.
std::string byte_tokens();

inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

/// Removes and returns what comes before the first `separator`, or all if there is none.
inline std::string take_until(char separator, std::string_view& input) {
  std::string part(input.substr(0, input.find(separator)));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

}  // namespace fuzzing
