#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace gpt2 {

/// GPT-2's byte-level BPE. Each failure is a std::runtime_error.
class Tokenizer {
 public:
  /// From the contents of vocab.json and merges.txt.
  Tokenizer(const std::string& vocabulary, std::string_view merges);

  int64_t size() const { return std::ssize(bytes_of_); }
  /// -1 if there is none.
  int32_t end_of_text() const { return end_of_text_; }

  std::vector<int32_t> encode(std::string_view text) const;
  /// Bytes that are no UTF-8 become U+FFFD.
  std::string decode(const std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    size_t rank;
    int32_t result;
  };

  void append_word(std::string_view word, std::vector<int32_t>& ids) const;

  std::vector<std::string> bytes_of_;
  std::array<int32_t, 256> id_of_byte_{};
  std::map<std::pair<int32_t, int32_t>, Merge> merges_;
  int32_t end_of_text_ = -1;
};

}  // namespace gpt2
