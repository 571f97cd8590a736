#include "cuda/runtime/stopwatch.hpp"

#include <nvtx3/nvToolsExt.h>

#include "cuda/runtime/event.hpp"

namespace blksprs::cuda {
namespace {

class EventStopwatch : public Stopwatch {
 public:
  EventStopwatch(const Context& context, const std::string& label)
      : device_(context.device()), is_timed_(!context.is_capturing()) {
    if (is_timed_) start_.record(context);
    nvtxRangePushA(label.c_str());
  }

  void stop() noexcept override {
    nvtxRangePop();
    try {
      if (is_timed_) end_.record(Context(device_));
    } catch (const std::exception&) {
      return;  // reading an event that was never recorded throws
    }
  }

  double milliseconds() const override { return is_timed_ ? end_.milliseconds_since(start_) : 0; }

 private:
  Device device_;
  /// Work that is being captured into a graph does not run.
  bool is_timed_;
  Event start_{cudaEventDefault};
  Event end_{cudaEventDefault};
};

}  // namespace

std::unique_ptr<Stopwatch> start_stopwatch(const Context& context, const std::string& label) {
  return std::make_unique<EventStopwatch>(context, label);
}

}  // namespace blksprs::cuda
