#pragma once

#include <deque>

#include "blksprs/nn/optimizers.hpp"
#include "core/kernels/dense/optimizer.hpp"
#include "nn/distinct.hpp"

namespace blksprs::nn {

struct Optimizer::State {
  /// Every Entry is one of these.
  struct Kept : Entry {
    /// See Update::unrounded.
    Tensor unrounded{};
  };

  /// Takes the steps that replays have skipped off their entries' counts. Waits for the GPU if
  /// there may be any.
  [[gnu::visibility("hidden")]] void settle_skips();
  Skipping for_kernels() const { return skips.defined() ? Skipping{skips, skipped} : Skipping(); }

  int moment_count;
  /// Whether a CapturedStep can replay it. Such an optimiser has unrounded copies.
  bool is_capturable;
  /// Whether it is SGD or AdamW, whose kernels see to those copies and to skipping.
  bool is_built_in = false;
  /// Whether an update depends on the number of steps so far.
  bool counts_steps = false;
  /// Whether a capturable optimiser's own `update` is running.
  bool is_updating = false;
  double learning_rate = 0;
  std::deque<Kept> entries{};  // they stay where they are
  DistinctTensors parameters{};
  /// Only the GPU knows whether a replay skips its step. It counts those in this f64 scalar, while
  /// the host goes on counting every step for the `skipping` entries.
  Tensor skipped{};
  std::vector<Entry*> skipping{};
  /// During a captured step that may be skipped, the boolean scalar that says so.
  Tensor skips{};
};

}  // namespace blksprs::nn
