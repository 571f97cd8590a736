#pragma once

#include <cstdint>
#include <optional>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup attention_ops
/// @{

/// The settings of `rotary`.
struct RotaryOptions {
  /// A number that is added to every position.
  int64_t offset = 0;
  /// The base of the angles. A larger one makes the later pairs of columns turn more slowly.
  double base = 10000;
  /// How many of the first columns turn. It must be even, and by default all of them do.
  std::optional<int64_t> size{};
  /// Whether column 2n is paired with 2n + 1, instead of column n with n + size / 2.
  bool interleaved = false;
};

/// Applies rotary position embeddings to q or k, [batch..., heads, length, d]. The n-th pair of
/// columns is turned by the angle position × base^(-2n / size). Positions count from 0.
Tensor rotary(const Tensor& x, const RotaryOptions& options = {});
/// Applies rotary embeddings at the given integer `positions`, [length]. They may have x's batch
/// axes before that, with or without the heads, and each of those has x's extent or 1.
Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
