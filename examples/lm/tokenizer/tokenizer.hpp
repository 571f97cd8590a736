#pragma once

#include "vocabulary.hpp"

namespace gpt2 {

/// GPT-2's byte-level BPE. Each failure is a std::runtime_error.
class Tokenizer {
 public:
  Tokenizer(const std::string& vocab_json, const std::string& merges_txt)
      : vocabulary_(parse_vocabulary(vocab_json, merges_txt)) {}

  int64_t size() const { return std::ssize(vocabulary_.tokens); }
  /// -1 if there is none.
  int32_t end_of_text() const { return vocabulary_.end_of_text; }

  std::vector<int32_t> encode(std::string_view text) const;
  /// Bytes that are no UTF-8 become U+FFFD.
  std::string decode(const std::vector<int32_t>& ids) const;

 private:
  void append_word(std::string_view word, std::vector<int32_t>& ids) const;

  Vocabulary vocabulary_;
};

}  // namespace gpt2
