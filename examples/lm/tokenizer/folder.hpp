// What the files of a model's folder say about its tokenizer, by the rules of transformers 5.
#pragma once

#include <optional>

#include "../setting.hpp"
#include "added_tokens.hpp"
#include "tokenizer.hpp"

namespace lm {

inline const std::string kEndOfText = "<|endoftext|>";

/// The class that AutoTokenizer picks. GPT2Tokenizer and Qwen2Tokenizer bring their own normaliser,
/// pre-tokenizer and options for BPE, whatever tokenizer.json says.
enum class TokenizerClass { generic, gpt2, qwen2 };

class Folder {
 public:
  explicit Folder(const Tokenizer::Files& files);

  /// Empty if the folder has vocab.json and merges.txt instead.
  const Setting& tokenizer_json() const { return tokenizer_json_; }
  bool has_tokenizer_json() const { return has_tokenizer_json_; }
  const Setting& config() const { return config_; }
  TokenizerClass tokenizer_class() const { return class_; }

  /// The token with a role such as "eos_token".
  std::optional<AddedToken> token_for(const std::string& role) const;
  /// The added tokens come in two rounds, and without ids. A repeated one changes its options.
  std::vector<AddedToken> built_in_tokens() const;
  std::vector<AddedToken> configured_tokens() const;

 private:
  Setting role_setting(const std::string& role) const;
  std::vector<AddedToken> tokens_with_roles() const;
  std::vector<AddedToken> extra_tokens() const;
  std::map<int32_t, AddedToken> numbered_tokens(const std::set<std::string>& special) const;

  bool has_tokenizer_json_;
  Setting tokenizer_json_;
  Setting config_;
  // Older files, which count only if the config lacks added_tokens_decoder.
  Setting special_tokens_map_;
  Setting added_tokens_json_;
  TokenizerClass class_;
};

}  // namespace lm
