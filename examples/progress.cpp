#include "progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace examples {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

volatile std::sig_atomic_t noted_signal = 0;

}  // namespace

void catch_interruptions() {
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int caught) {
      noted_signal = caught;
      std::signal(caught, SIG_DFL);
    });
  }
}

int interruption() { return noted_signal; }

Progress::Progress(int64_t steps_before, int64_t steps, int64_t tokens_per_step, bool is_plain)
    : steps_before_(steps_before),
      steps_(steps),
      tokens_per_step_(tokens_per_step),
      in_terminal_(!is_plain && isatty(STDOUT_FILENO) != 0) {}

bool Progress::is_due(int64_t step) const {
  if (step == steps_before_ + 1 || step == steps_) return true;
  const auto silence = Clock::now() - last_report_;
  return in_terminal_ ? silence > std::chrono::milliseconds(250)
                      : step % 50 == 0 || silence > std::chrono::seconds(30);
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

}  // namespace examples
