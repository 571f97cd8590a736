#pragma once

#include "model.hpp"

namespace lm {

/// Continues a batch of sequences, which may join and leave between the steps. On CUDA a step,
/// sampling included, is one replay of a graph.
class Generator {
 public:
  /// For a reader, so many steps on a GPU are as good as one.
  static constexpr int64_t kStepsAtOnce = 8;

  /// For so many sequences at once, none of which gets longer than `longest`.
  Generator(const Model& model, Writing writing, int64_t sequences, int64_t longest);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  /// Reads a prompt, and returns its sequence's row.
  int64_t join(Ids prompt);
  void leave(int64_t sequence) { cache_.leave(sequence); }
  /// The tokens of each row, step after step. Those of free rows mean nothing. It waits for the GPU
  /// only once, so the host prepares each step while the one before runs.
  std::vector<int32_t> take_steps(int64_t count);

 private:
  Tensor draw();

  const Model& model_;
  Writing writing_;
  nn::PagedCache cache_;
  /// Each row's last token, [sequences, 1], which is not yet in the cache.
  Tensor last_;
  /// Whether a row has had a token, [sequences, vocabulary].
  Tensor has_had_;
  CapturedStep step_;
};

/// Calls `take` with a few tokens at a time that follow the prompt, up to and with an end token.
void continue_prompt(const Model& model, const Writing& writing, Ids prompt, int64_t most_tokens,
                     const std::function<void(Ids)>& take);

}  // namespace lm
