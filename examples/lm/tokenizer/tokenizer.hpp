#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lm {

struct Pipeline;

/// Byte-level BPE that gives the ids of transformers' AutoTokenizer. Each failure is a
/// std::runtime_error of one line. Copies share their tables, and threads may share a tokenizer.
class Tokenizer {
 public:
  /// The texts of a folder's files, by name.
  using Files = std::map<std::string, std::string>;

  /// Both need tokenizer.json, or else vocab.json and merges.txt.
  static Tokenizer from_folder(const std::filesystem::path& folder);
  static Tokenizer from_files(const Files& files);

  /// The highest id + 1.
  int64_t size() const;
  /// The eos_token of tokenizer_config.json, or else <|endoftext|> if there is one.
  std::optional<int32_t> end_token() const;

  /// With the start and end tokens that transformers adds by default.
  std::vector<int32_t> encode(std::string_view text) const;
  /// Special tokens are spelled out, bytes that are no UTF-8 become U+FFFD, and an id without a
  /// token gives nothing.
  std::string decode(std::span<const int32_t> ids) const;

 private:
  friend class TextStream;
  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const Pipeline> pipeline_;
};

/// Decodes token by token. The pieces, joined, are what `decode` gives for all the ids.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer) : pipeline_(tokenizer.pipeline_) {}

  /// Holds back an unfinished character.
  std::string add(int32_t id);
  std::string finish();

 private:
  std::shared_ptr<const Pipeline> pipeline_;
  std::string held_back_;
};

}  // namespace lm
