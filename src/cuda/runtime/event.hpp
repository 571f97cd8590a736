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

  void record(cudaStream_t stream) const { check(cudaEventRecord(event_, stream), "Event"); }
  void record(const Context& context) const { record(context.stream()); }
  /// The same, but so that the host sees it in each replay of a stream that `is_captured`.
  void record_for_host(cudaStream_t stream, bool is_captured) const {
    check(cudaEventRecordWithFlags(event_, stream, is_captured ? cudaEventRecordExternal : 0),
          "Event");
  }
  /// Makes the stream's later work wait for this event.
  void hold_back(cudaStream_t stream) const { check(cudaStreamWaitEvent(stream, event_), "Event"); }
  void hold_back(const Context& context) const { hold_back(context.stream()); }
  bool is_pending() const { return cudaEventQuery(event_) == cudaErrorNotReady; }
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
