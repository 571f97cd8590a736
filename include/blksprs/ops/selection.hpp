#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "blksprs/ops/attention.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup attention_ops
/// @{

/// The settings of `choose_blocks`.
struct ChoiceOptions {
  /// The factor on each dot product. The default is 1 / sqrt(d).
  std::optional<double> scale{};
  /// Your own function, which returns the pair's new score, as in attention.
  std::function<Expr(const AttentionPair&)> score{};
  /// Whether the heads that share a head of k add up their scores, and choose together.
  bool by_group = false;
  /// How many neighbouring rows of k add up to one block. By default each row is a block.
  int64_t rows_per_block = 1;
  /// For rows that sum up overlapping stretches of tokens. Row n then adds its score in the places
  /// of the rows n to n + span - 1, which may belong to several blocks.
  int64_t span = 1;
  /// Integers [queries, n], with n <= count. They become the first n entries of each query, and the
  /// blocks that they name are not chosen again.
  std::optional<Tensor> always{};
};

/// Chooses the `count` blocks with the highest scores for each query, for `Pattern::selected`.
///
/// q is [batch..., heads, queries, d], and k is [batch..., kv heads, rows, d]. Beside a q in f16 or
/// bf16, k may be in f32, of which 16 binary digits or more then count. Only the pairs that
/// `pattern` shows are scored. The result is i32, [batch..., heads, queries, count], with k's heads
/// if they choose `by_group`. It has the blocks in ascending order, and then -1 if too few have a
/// score above -∞. Among equal scores the first wins, and NaN counts as the highest. There is no
/// gradient.
Tensor choose_blocks(const Tensor& q, const Tensor& k, const Pattern& pattern, int64_t count,
                     const ChoiceOptions& options = {});

/// The pattern of `moba_attention`. If `lengths`, [batch], are given, each sequence has only that
/// many of the keys, and q, [batch, heads, queries, d], holds its last tokens.
Pattern moba_pattern(const Tensor& q, const Tensor& k, int64_t block_size, int64_t count,
                     const Tensor& lengths = {});

/// Mixture of block attention (MoBA), from Lu and others (2025). It is causal. A query sees its own
/// block up to itself, and the count - 1 earlier blocks whose mean key has the largest product with
/// it; among equals the first wins. Each of q's heads chooses for itself, without a gradient.
Tensor moba_attention(const Tensor& q, const Tensor& k, const Tensor& v, int64_t block_size,
                      int64_t count, const AttentionOptions& options = {});

/// Reorders x, [..., tokens, d], from row-major on the grid to box by box, for a
/// `Pattern::neighborhood` with the same options. Zeros fill the boxes that overhang the grid, and
/// the pattern hides those.
Tensor to_boxes(const Tensor& x, const Shape& grid, const NeighborhoodOptions& options);
/// Undoes `to_boxes`.
Tensor from_boxes(const Tensor& x, const Shape& grid, const NeighborhoodOptions& options);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
