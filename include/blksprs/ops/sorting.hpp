#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Sorting and counting, as routing tokens to experts needs them.
namespace blksprs {

/// The i64 positions that sort x along `dim`. Equal elements keep their order; NaN is the largest.
Tensor argsort(const Tensor& x, int dim = -1, bool descending = false);

/// What `topk` gives.
struct TopK {
  Tensor values;   ///< gradients flow through them
  Tensor indices;  ///< i64
};
/// The k largest or smallest elements along `dim`, the most extreme first.
TopK topk(const Tensor& x, int64_t k, int dim = -1, bool largest = true);

/// The running sums along `dim`, typed and accumulated as `sum` is.
Tensor cumsum(const Tensor& x, int dim = -1);

/// How often each of 0, 1, ... occurs in a vector of integers: at least `min_length` i64 counts.
/// Waits for the GPU, to learn the largest.
Tensor bincount(const Tensor& x, int64_t min_length = 0);

}  // namespace blksprs

#pragma GCC visibility pop
