#include "blksprs/nn/schedule.hpp"

#include <cmath>
#include <numbers>

#include "core/runtime/fail.hpp"

namespace blksprs::nn {

double CosineSchedule::operator()(int64_t step) const {
  if (step < 0 || warm_up_steps < 0 || total_steps < 0) {
    fail("CosineSchedule", "expected steps of 0 or more, got step {} of {} with {} to warm up",
         step, total_steps, warm_up_steps);
  }
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  if (step < warm_up_steps) return peak * ratio(step + 1, warm_up_steps);
  if (step >= total_steps) return floor;
  const double progress = ratio(step - warm_up_steps, total_steps - warm_up_steps);
  return floor + (peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace blksprs::nn
