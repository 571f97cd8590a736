#pragma once

#include <deque>

#include "blksprs/nn/optimizers.hpp"
#include "nn/distinct.hpp"

namespace blksprs::nn {

struct Optimizer::State {
  /// Every Entry is one of these.
  struct Kept : Entry {
    /// See Update::unrounded.
    Tensor unrounded{};
  };

  int moment_count;
  /// Whether it is SGD or AdamW, which a CapturedStep can replay and which keep unrounded copies.
  bool is_built_in = false;
  /// Whether an update depends on the number of steps so far.
  bool counts_steps = false;
  double learning_rate = 0;
  std::deque<Kept> entries{};  // they stay where they are
  DistinctTensors parameters{};
};

}  // namespace blksprs::nn
