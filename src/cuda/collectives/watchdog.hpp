#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cuda/runtime/event.hpp"

namespace blksprs::cuda {

/// A GPU that waits for a lost rank never ends, and neither does a thread that waits for that GPU.
/// If its kernels were aborted, the program would go on with wrong numbers. So this ends the
/// process.
class Watchdog {
 public:
  Watchdog(int rank, double timeout_seconds);
  ~Watchdog();

  void note_life() { last_life_ = Clock::now(); }
  /// Watches the work so far on the stream, and in each replay if that is being captured.
  void watch(cudaStream_t stream, bool is_captured) {
    last_work_.record_for_host(stream, is_captured);
  }
  /// Watches a call that may wait for other ranks.
  template <class Call>
  auto during(const Call& call) {
    note_life();
    is_in_call_ = true;
    const auto result = call();
    is_in_call_ = false;
    note_life();
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void run(int rank, double timeout_seconds);

  Event last_work_{cudaEventDisableTiming};
  std::atomic<Clock::time_point> last_life_ = Clock::now();
  std::atomic<bool> is_in_call_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool ends_ = false;
  std::thread thread_;
};

}  // namespace blksprs::cuda
