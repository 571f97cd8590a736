// What the programs that train show and hear while they do.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace examples {

/// From now on the first Ctrl-C or SIGTERM is only noted, so that the step can finish. A second one
/// ends the program at once.
void catch_interruptions();
/// The number of the signal that was noted, or 0.
int interruption();

/// Reports training: one line redrawn in a terminal, plain lines when piped.
class Progress {
 public:
  /// mpirun passes for a terminal wherever its own output goes, so it needs `is_plain`.
  Progress(int64_t steps_before, int64_t steps, int64_t tokens_per_step, bool is_plain = false);

  /// Whether to report this step. Reading a loss waits for the GPU, so few steps are.
  bool is_due(int64_t step) const;
  void report(int64_t step, double loss);
  /// Prints a line that stays.
  void print(std::string_view line) const;

 private:
  using Clock = std::chrono::steady_clock;

  int64_t steps_before_;
  int64_t steps_;
  int64_t tokens_per_step_;
  bool in_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_report_ = start_;
};

}  // namespace examples
