#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup sorting Dense ops: sorting and counting
/// These are the ops that routing tokens to experts needs.
/// @{

/// The i64 positions that sort x along `dim`. Equal elements keep their order, and NaN counts as
/// the largest.
Tensor argsort(const Tensor& x, int dim = -1, bool descending = false);

/// What `topk` gives.
struct TopK {
  Tensor values;   ///< The chosen elements. Gradients flow through them.
  Tensor indices;  ///< Their positions along the axis, in i64.
};
/// The k largest or smallest elements along `dim`, the most extreme first.
TopK topk(const Tensor& x, int64_t k, int dim = -1, bool largest = true);

/// The running sums along `dim`, with the same types as `sum`.
Tensor cumsum(const Tensor& x, int dim = -1);

/// Counts how often each of 0, 1, 2 and so on occurs in a vector of integers. The result is i64,
/// and has at least `min_length` counts. It waits for the GPU, to learn the largest value.
Tensor bincount(const Tensor& x, int64_t min_length = 0);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
