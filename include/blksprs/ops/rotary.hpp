#pragma once

#include <cstdint>
#include <optional>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// The settings of `rotary`.
struct RotaryOptions {
  /// Added to every position.
  int64_t offset = 0;
  double base = 10000;
  /// How many of the first columns turn: an even number, and all of them by default.
  std::optional<int64_t> size{};
  /// Pairs column 2n with 2n + 1, instead of n with n + size / 2.
  bool interleaved = false;
};

/// Rotary position embeddings, for q or k [batch..., heads, length, d]: turns the n-th pair of
/// columns by the angle position × base^(-2n / size). Positions count from 0.
Tensor rotary(const Tensor& x, const RotaryOptions& options = {});
/// With integer `positions`: [length], or with x's batch axes before that, with or without the
/// heads, each equal or 1.
Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options = {});

}  // namespace blksprs

#pragma GCC visibility pop
