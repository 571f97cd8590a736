#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "../setting.hpp"

namespace lm {

/// The tokens of byte-level BPE, and the merges that build them. Tokens and words come spelled as
/// in spelling.hpp.
class Vocabulary {
 public:
  /// From `model` in tokenizer.json. With `reads_options` false, only its tokens and merges count.
  static Vocabulary from_model(const Setting& model, bool reads_options);
  /// From the texts of the two older files.
  static Vocabulary from_files(const std::string& vocab_json, const std::string& merges_txt);

  /// Less than the highest id + 1 if the ids have gaps.
  int32_t count() const { return static_cast<int32_t>(ids_.size()); }
  std::optional<int32_t> find(const std::string& token) const;
  /// The bytes of each token, by id.
  std::vector<std::string> tokens() const;

  std::vector<int32_t> encode(std::string_view word) const;

 private:
  struct Merge {
    uint32_t rank;
    int32_t result;
  };

  /// Gives the token that the vocabulary lacks for this, if any. Earlier merges go first.
  std::optional<std::string> add_merge(const std::string& left, const std::string& right);
  const Merge* find_merge(int32_t left, int32_t right) const;

  std::unordered_map<std::string, int32_t> ids_;
  std::array<std::optional<int32_t>, 256> id_of_byte_;  // a byte without one is dropped
  std::unordered_map<uint64_t, Merge> merges_;          // by the two ids
  uint32_t next_rank_ = 0;
  bool takes_whole_words_ = false;
};

}  // namespace lm
