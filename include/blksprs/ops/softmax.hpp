#pragma once

#include <cstdint>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup softmax_ops Dense ops: softmax and loss
/// These ops turn scores into probabilities, and measure a classifier's loss.
/// @{

/// Computes exp(x) / sum(exp(x)) along `dim`. A row of -∞ gives zeros and zero gradients.
Tensor softmax(const Tensor& x, int dim = -1);
/// The logarithm of `softmax`, computed stably.
Tensor log_softmax(const Tensor& x, int dim = -1);

/// How a loss combines its rows.
enum class Reduction {
  mean,  ///< Averages the rows' losses.
  sum,   ///< Adds the rows' losses.
  none   ///< Returns one loss for each row.
};

/// The settings of `cross_entropy`.
struct CrossEntropyOptions {
  /// Rows with this target add nothing to the loss or its gradient, and do not count in the mean.
  int64_t ignore_index = -100;
  /// How the rows' losses are combined.
  Reduction reduction = Reduction::mean;
};

/// The loss -log softmax(logits) at each row's target class. `logits` is [rows..., classes], and
/// the integer `targets` are [rows...]. The mean over no rows is 0. A target out of range throws an
/// Error, on CUDA at the next host read.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});
/// The mean loss over the rows whose target is not `ignore_index`.
inline Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                            std::integral auto ignore_index) {
  return cross_entropy(logits, targets, {.ignore_index = static_cast<int64_t>(ignore_index)});
}

/// Computes `cross_entropy(linear(x, weight), targets, options)`, but holds the logits of only some
/// rows at a time. x is [rows..., width] and `weight` is [classes, width].
template <class = detail::Yields>
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const CrossEntropyOptions& options = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
