#pragma once

#include <cstdint>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// exp(x) / sum(exp(x)) along `dim`. A row of -∞ gives zeros and zero gradients.
Tensor softmax(const Tensor& x, int dim = -1);
/// The logarithm of `softmax`, computed stably.
Tensor log_softmax(const Tensor& x, int dim = -1);

/// How a loss combines its rows.
enum class Reduction { mean, sum, none };

/// The settings of `cross_entropy`.
struct CrossEntropyOptions {
  /// Rows with this target add nothing to the loss or its gradient, and do not count in the mean.
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// -log softmax(logits)[target], for `logits` [rows..., classes] and integer `targets` [rows...].
/// The mean over no rows is 0. A bad target is an Error, on CUDA at the next host read.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});
/// The mean over the rows whose target is not `ignore_index`.
inline Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                            std::integral auto ignore_index) {
  return cross_entropy(logits, targets, {.ignore_index = static_cast<int64_t>(ignore_index)});
}

}  // namespace blksprs

#pragma GCC visibility pop
