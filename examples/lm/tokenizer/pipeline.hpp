#pragma once

#include "added_tokens.hpp"
#include "pre_tokenizer.hpp"
#include "tokenizer.hpp"
#include "vocabulary.hpp"

namespace lm {

/// The stages that a text goes through, in order, and then what decoding needs.
struct Pipeline {
  AddedTokens raw_tokens;
  bool uses_nfc = false;
  AddedTokens normalized_tokens;
  PreTokenizer pre_tokenizer;
  Vocabulary vocabulary;
  /// What goes before and after each text.
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;

  /// The bytes of each token, by id.
  std::vector<std::string> tokens;
  std::optional<int32_t> end_token;
};

Pipeline read_pipeline(const Tokenizer::Files& files);

}  // namespace lm
