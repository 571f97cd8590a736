#pragma once

#include <cstdint>

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup optimizers
/// @{

/// A learning rate that rises linearly to `peak`, then falls along a half cosine to `floor`.
struct CosineSchedule {
  double peak = 1e-3;         ///< The rate at the end of the warm-up.
  double floor = 0;           ///< The rate from `total_steps` on.
  int64_t warm_up_steps = 0;  ///< For how many steps the rate rises.
  int64_t total_steps = 1;    ///< The length of the schedule, including the warm-up.

  /// The rate at `step`, counted from 0.
  double operator()(int64_t step) const;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
