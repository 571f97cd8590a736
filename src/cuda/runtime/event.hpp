#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// A cudaEvent_t of the current device.
class Event {
 public:
  explicit Event(unsigned flags) { check(cudaEventCreateWithFlags(&event_, flags), "Event"); }
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(const Context& context) const {
    check(cudaEventRecord(event_, context.stream()), "Event");
  }
  /// Makes the context's later work wait for this event.
  void hold_back(const Context& context) const {
    check(cudaStreamWaitEvent(context.stream(), event_), "Event");
  }
  bool has_passed() const { return cudaEventQuery(event_) == cudaSuccess; }
  /// Waits for this event, for a destructor.
  void await_quietly() const noexcept { cudaEventSynchronize(event_); }
  /// Waits for this event.
  double milliseconds_since(const Event& start) const {
    float milliseconds = 0;
    check(cudaEventSynchronize(event_), "Event");
    check(cudaEventElapsedTime(&milliseconds, start.event_, event_), "Event");
    return milliseconds;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

}  // namespace blksprs::cuda
