#pragma once

#include <cstdint>

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// A learning rate that rises linearly to `peak`, then falls along a half cosine to `floor`.
struct CosineSchedule {
  double peak = 1e-3;
  double floor = 0;
  int64_t warm_up_steps = 0;
  int64_t total_steps = 1;

  /// The rate at `step`, counted from 0.
  double operator()(int64_t step) const;
};

}  // namespace blksprs::nn

#pragma GCC visibility pop
