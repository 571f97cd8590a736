// A word's bytes are merged in pairs: the earliest merge first, and of equals the leftmost.
#include "vocabulary.hpp"

#include <queue>

#include "spelling.hpp"

namespace lm {
namespace {

uint64_t pair_key(uint64_t left, uint64_t right) { return left << 32 | right; }

/// A token in a word, which is a linked list.
struct Symbol {
  int32_t id;
  size_t previous;
  size_t next;
};

/// At both ends of a word, and in place of a symbol that has been merged away.
constexpr int32_t kNoToken = INT32_MAX;

}  // namespace

std::optional<int32_t> Vocabulary::find(const std::string& token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> Vocabulary::tokens() const {
  std::vector<std::string> tokens(ids_.size());
  for (const auto& [token, id] : ids_) {
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    tokens[id] = bytes_spelled_by(token).value_or(token);  // special tokens are plain text
  }
  return tokens;
}

std::optional<std::string> Vocabulary::add_merge(const std::string& left,
                                                 const std::string& right) {
  const auto left_id = find(left);
  const auto right_id = find(right);
  const auto result = find(left + right);
  if (!left_id) return left;
  if (!right_id) return right;
  if (!result) return left + right;
  merges_[pair_key(*left_id, *right_id)] = {next_rank_++, *result};
  return std::nullopt;
}

const Vocabulary::Merge* Vocabulary::find_merge(int32_t left, int32_t right) const {
  if (left == kNoToken || right == kNoToken) return nullptr;
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

std::vector<int32_t> Vocabulary::encode(std::string_view word) const {
  if (const auto id = takes_whole_words_ ? find(std::string(word)) : std::nullopt) return {*id};
  std::vector<Symbol> symbols;
  symbols.reserve(word.size() + 2);
  const auto append = [&](int32_t id) {
    symbols.push_back({id, symbols.size() - 1, symbols.size() + 1});
  };
  append(kNoToken);
  const std::string bytes = *bytes_spelled_by(word);
  for (const uint8_t byte : bytes) {
    if (id_of_byte_[byte]) append(*id_of_byte_[byte]);
  }
  append(kNoToken);

  // The pairs wait in a heap, so that a long word is not slow.
  using Pair = std::pair<uint32_t, size_t>;  // its rank and its left symbol
  std::priority_queue<Pair, std::vector<Pair>, std::greater<>> pairs;
  const auto merge_at = [&](size_t left) {
    return find_merge(symbols[left].id, symbols[symbols[left].next].id);
  };
  const auto note_pair = [&](size_t left) {
    if (const Merge* merge = merge_at(left)) pairs.emplace(merge->rank, left);
  };
  for (size_t left = 1; left + 1 < symbols.size(); ++left) note_pair(left);
  while (!pairs.empty()) {
    const auto [rank, at] = pairs.top();
    pairs.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has taken one of the two
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left = {merge->result, left.previous, right.next};
    right.id = kNoToken;
    symbols[left.next].previous = at;
    note_pair(left.previous);
    note_pair(at);
  }
  std::vector<int32_t> ids;
  for (const Symbol& symbol : symbols) {
    if (symbol.id != kNoToken) ids.push_back(symbol.id);
  }
  return ids;
}

}  // namespace lm
