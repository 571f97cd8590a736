#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace gpt2 {

constexpr std::string_view kEndOfText = "<|endoftext|>";

/// What vocab.json and merges.txt say.
struct Vocabulary {
  struct Merge {
    size_t rank;
    int32_t result;
  };

  /// By id.
  std::vector<std::string> tokens;
  std::array<int32_t, 256> id_of_byte{};
  std::map<std::pair<int32_t, int32_t>, Merge> merges;
  /// -1 if there is none.
  int32_t end_of_text = -1;
};

/// From the texts of the two files. Throws a std::runtime_error that names the one at fault.
Vocabulary parse_vocabulary(const std::string& vocab_json, const std::string& merges_txt);

}  // namespace gpt2
