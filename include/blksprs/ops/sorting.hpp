#pragma once

#include <optional>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sorting Dense ops: sorting and counting
/// These are the ops that routing tokens to experts and sampling them need.
/// @{

/// The i64 positions that sort x along `dim`. Equal elements keep their order, and NaN counts as
/// the largest.
Tensor argsort(const Tensor& x, int dim = -1, bool descending = false);

/// What `topk` and `sort` give.
struct TopK {
  Tensor values;   ///< The chosen elements. Gradients flow through them.
  Tensor indices;  ///< Their positions along the axis, in i64.
};
/// The k largest or smallest elements along `dim`, the most extreme first.
TopK topk(const Tensor& x, int64_t k, int dim = -1, bool largest = true);

/// Sorts x along `dim`, in the order of `argsort`.
template <class = detail::Yields>
TopK sort(const Tensor& x, int dim = -1, bool descending = false);

/// The running sums along `dim`, with the same types as `sum`.
Tensor cumsum(const Tensor& x, int dim = -1);

/// Counts how often each of 0, 1, 2 and so on occurs in a vector of integers. The result is i64,
/// and has at least `min_length` counts. It waits for the GPU, to learn the largest value.
Tensor bincount(const Tensor& x, int64_t min_length = 0);

/// Draws `count` positions from each row of `weights`, [rows..., choices], in proportion to them.
/// The result is i64, [rows..., count]. The weights must be finite and not negative, and each row
/// needs one above zero or, without `replacement`, `count` of them. Otherwise it throws an Error,
/// on CUDA at the next host read.
template <class = detail::Yields>
Tensor multinomial(const Tensor& weights, int64_t count = 1, bool replacement = false);

/// The settings of `sample_tokens`, which apply in this order.
struct SamplingOptions {
  /// What the logits are divided by. With 0, the likeliest token is taken.
  double temperature = 1;
  /// If this is set, only so many of the likeliest tokens can be drawn.
  std::optional<int64_t> top_k{};
  /// Only the fewest likeliest tokens whose probabilities add up to this can be drawn.
  double top_p = 1;
};

/// Draws a token from each row of `logits`, [rows..., vocabulary], by their softmax. The result is
/// i64, [rows...]. It never waits for the GPU, so it can be part of a CapturedStep.
template <class = detail::Yields>
Tensor sample_tokens(const Tensor& logits, const SamplingOptions& options = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
