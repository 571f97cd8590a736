#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup attention_ops
/// @{

/// Slows every pair of columns, as if the positions lay closer together.
struct LinearScaling {
  double factor = 1;  ///< What the frequencies are divided by.
};

/// Llama 3's scaling, which slows only the pairs that turn few times in the original length.
struct Llama3Scaling {
  double factor = 8;               ///< What the slow pairs' frequencies are divided by.
  double low_turns = 1;            ///< A pair that makes fewer turns is slowed in full.
  double high_turns = 4;           ///< One that makes more is left alone. The others are blended.
  int64_t original_length = 8192;  ///< The length on which the model was first trained.
};

/// YaRN, from Peng and others (2023). It is like Llama3Scaling, but it blends by a pair's number
/// and not by its frequency, and it lengthens the turned columns.
struct YarnScaling {
  double factor = 1;               ///< What the slow pairs' frequencies are divided by.
  double low_turns = 1;            ///< A pair that makes fewer turns is slowed in full.
  double high_turns = 32;          ///< One that makes more is left alone.
  int64_t original_length = 4096;  ///< The length on which the model was first trained.
  /// The factor on the turned columns. The default is 1 + 0.1 ln(factor), and at least 1.
  std::optional<double> magnitude{};
  /// Whether the blend is widened to begin and end on whole pairs.
  bool rounds = true;
};

/// A way to fit rotary embeddings to longer sequences than a model was trained on, or none.
using RotaryScaling = std::variant<std::monostate, LinearScaling, Llama3Scaling, YarnScaling>;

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
  /// What changes the frequencies.
  RotaryScaling scaling{};
};

/// Applies rotary position embeddings to q or k, [batch..., heads, length, d]. The n-th pair of
/// columns is turned by the angle position × base^(-2n / size). Positions count from 0.
Tensor rotary(const Tensor& x, const RotaryOptions& options = {});
/// Applies rotary embeddings at the given integer `positions`, [length]. They may have x's batch
/// axes before that, with or without the heads, and each of those has x's extent or 1.
Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options = {});
/// Turns the n-th pair by position × frequencies[n], whatever the base and the scaling would give.
/// The frequencies are floating, [size / 2], and get no gradient. `positions` may be undefined.
Tensor rotary(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
              const RotaryOptions& options);

/// The angle by which each pair of a head's columns turns from one position to the next, in f64 on
/// the CPU.
template <class = detail::Yields>
Tensor rotary_frequencies(int64_t head_size, const RotaryOptions& options = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
