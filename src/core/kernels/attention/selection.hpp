#pragma once

#include "core/kernels/attention/attention.hpp"

namespace blksprs {

/// The arguments of `choose_blocks`. No extent is 0.
struct ChoiceProblem {
  int64_t block_count() const { return ceil_div(scores.k.size(2) + span - 1, rows_per_block); }

  /// Without v. The heads of a pack have the same pattern.
  AttentionProblem scores;
  /// What k lost when it was rounded to q's type, in that type; may be undefined.
  Tensor k_remainder;
  /// How many neighbouring heads choose together.
  int64_t pack_heads;
  int64_t rows_per_block;
  int64_t span;
  /// Contiguous i32, [queries, fewer than are chosen].
  Tensor always;
};

class SelectionKernels {
 public:
  static constexpr auto kSelectedOp = "Pattern::selected";

  virtual ~SelectionKernels() = default;

  /// From contiguous integers [rows, any] to the `blocks` of a SelectedTerm, [rows, count]. Reports
  /// entries from `block_count` on.
  virtual Tensor sorted(const Tensor& blocks, int64_t block_count, int64_t count) const = 0;
  /// Writes contiguous i32 [packs, queries, count], but for the columns of `always`.
  virtual void choose(const ChoiceProblem& problem, const Tensor& chosen) const = 0;
};

}  // namespace blksprs
