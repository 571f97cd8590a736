#include "progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace char_lm {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

}  // namespace

Progress::Progress(int64_t steps_before, int64_t steps, int64_t tokens_per_step)
    : steps_before_(steps_before),
      steps_(steps),
      tokens_per_step_(tokens_per_step),
      in_terminal_(isatty(STDOUT_FILENO) != 0) {}

bool Progress::is_due(int64_t step) const {
  if (step == steps_before_ + 1 || step == steps_) return true;
  return in_terminal_ ? Clock::now() - last_report_ > std::chrono::milliseconds(250)
                      : step % 50 == 0;
}

void Progress::report(int64_t step, double loss) {
  last_report_ = Clock::now();
  const double step_seconds = std::chrono::duration<double>(last_report_ - start_).count() /
                              static_cast<double>(step - steps_before_);
  const auto seconds_left = static_cast<int64_t>(step_seconds * static_cast<double>(steps_ - step));
  fmt::print("{}step {}/{}  loss {:.4f}  {:.0f} tokens/s  {}:{:02} left{}",
             in_terminal_ ? kClearLine : "", step, steps_, loss,
             static_cast<double>(tokens_per_step_) / step_seconds, seconds_left / 60,
             seconds_left % 60, in_terminal_ ? "" : "\n");
  std::fflush(stdout);
}

void Progress::print(std::string_view line) const {
  fmt::print("{}{}\n", in_terminal_ ? kClearLine : "", line);
  std::fflush(stdout);
}

}  // namespace char_lm
