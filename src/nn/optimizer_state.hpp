#pragma once

#include <deque>

#include "blksprs/nn/optimizers.hpp"

namespace blksprs::nn {

struct Optimizer::State {
  int moment_count;
  bool can_be_captured = false;
  double learning_rate = 0;
  std::deque<Entry> entries{};  // they stay where they are
};

}  // namespace blksprs::nn
