#include "tokenizer.hpp"

#include <unordered_map>
#include <utility>
#if __has_include(<malloc.h>)
#include <malloc.h>
#endif

#include "../../text.hpp"
#include "nfc.hpp"
#include "pipeline.hpp"

namespace lm {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

/// Whether some character's bytes begin like this. The first byte may narrow the range of the
/// second, but always leaves one of its ends.
bool could_begin_character(std::string_view bytes) {
  return utf8::find_invalid(std::string(bytes) + "\x80\x80\x80") != 0 ||
         utf8::find_invalid(std::string(bytes) + "\xBF\xBF\xBF") != 0;
}

/// Most words of a long text are repeats, and copying their ids is faster than merging again.
class WordCache {
 public:
  explicit WordCache(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  void append_word(std::string_view word, std::vector<int32_t>& ids) {
    if (ids_by_word_.size() == kMaxWords) ids_by_word_.clear();
    const auto [entry, is_new] = ids_by_word_.try_emplace(std::string(word));
    if (is_new) entry->second = vocabulary_.encode(word);
    ids.insert(ids.end(), entry->second.begin(), entry->second.end());
  }

 private:
  static constexpr size_t kMaxWords = 1 << 16;

  const Vocabulary& vocabulary_;
  std::unordered_map<std::string, std::vector<int32_t>> ids_by_word_;
};

Tokenizer::Files read_files(const std::filesystem::path& folder) {
  Tokenizer::Files files;
  const auto has = [&](const char* name) {
    std::error_code ignored;  // a link to nowhere counts, so that reading it says what is wrong
    return exists(symlink_status(folder / name, ignored));
  };
  const auto read = [&](const char* name) { files[name] = examples::read_text(folder / name); };
  if (has("tokenizer.json") || !(has("vocab.json") || has("merges.txt"))) {
    read("tokenizer.json");
  } else {
    read("vocab.json");
    read("merges.txt");
  }
  for (const char* name :
       {"tokenizer_config.json", "config.json", "special_tokens_map.json", "added_tokens.json"}) {
    if (has(name)) read(name);
  }
  return files;
}

}  // namespace

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder) {
  Tokenizer tokenizer = from_files(read_files(folder));
#ifdef __GLIBC__
  malloc_trim(0);  // or the parsed JSON, which is larger than the tables, would stay resident
#endif
  return tokenizer;
}

Tokenizer Tokenizer::from_files(const Files& files) {
  return Tokenizer(std::make_shared<const Pipeline>(read_pipeline(files)));
}

int64_t Tokenizer::size() const { return std::ssize(pipeline_->tokens); }

std::optional<int32_t> Tokenizer::end_token() const { return pipeline_->end_token; }

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  examples::require_valid("the text", text);
  const Pipeline& stages = *pipeline_;
  std::vector<int32_t> ids = stages.prefix;
  const auto add_id = [&](int32_t id) { ids.push_back(id); };
  WordCache cache(stages.vocabulary);
  const auto add_word = [&](std::string_view word) { cache.append_word(word, ids); };
  const auto add_words = [&](std::string_view part) {
    for_each_word(stages.pre_tokenizer, part, add_word);
  };
  stages.raw_tokens.split(text, add_id, [&](std::string_view part) {
    stages.normalized_tokens.split(stages.uses_nfc ? nfc(part) : part, add_id, add_words);
  });
  ids.insert(ids.end(), stages.suffix.begin(), stages.suffix.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  TextStream stream(*this);
  std::string text;
  for (const int32_t id : ids) text += stream.add(id);
  return text + stream.finish();
}

/// As in Python, one U+FFFD replaces the longest run of bytes that could have begun a character.
std::string TextStream::add(int32_t id) {
  if (id < 0 || id >= std::ssize(pipeline_->tokens)) return "";
  std::string text;
  for (const char byte : pipeline_->tokens[id]) {
    if (!held_back_.empty() && !could_begin_character(held_back_ + byte)) text += finish();
    held_back_ += byte;
    if (utf8::is_valid(held_back_)) {
      text += std::exchange(held_back_, "");
    } else if (!could_begin_character(held_back_)) {
      text += finish();
    }
  }
  return text;
}

std::string TextStream::finish() {
  return std::string(std::exchange(held_back_, "").empty() ? "" : kReplacement);
}

}  // namespace lm
