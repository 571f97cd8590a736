#pragma once

#include <chrono>

#include "core/kernels/device_runtime.hpp"

namespace blksprs {

/// The host's time since it was made.
class WallClock : public Stopwatch {
 public:
  void stop() noexcept override { taken_ = Clock::now() - start_; }
  double milliseconds() const override { return taken_.count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
  std::chrono::duration<double, std::milli> taken_{};
};

}  // namespace blksprs
