#include "cuda/collectives/watchdog.hpp"

#include <cstdio>
#include <cstdlib>

#include "core/runtime/fail.hpp"

namespace blksprs::cuda {

Watchdog::Watchdog(int rank, double timeout_seconds)
    : thread_([=, this] { run(rank, timeout_seconds); }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    ends_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Watchdog::run(int rank, double timeout_seconds) {
  // A thread that waits on the host throws an Error of its own, so that gets a head start.
  constexpr std::chrono::seconds kPause(1);
  const auto patience = std::chrono::duration<double>(timeout_seconds) + kPause;
  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, kPause, [this] { return ends_; })) {
    if (Clock::now() - last_life_.load() < patience) continue;
    const RelaxedCaptureMode relaxed;
    if (!is_in_call_ && !last_work_.is_pending()) continue;
    const std::string message = formatted(
        "blksprs: rank {} ends, because its GPU has waited {} s for the other ranks. One of them "
        "has died or stalled.\n",
        rank, timeout_seconds);
    std::fputs(message.c_str(), stderr);
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace blksprs::cuda
