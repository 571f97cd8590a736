#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/callers_graph.hpp"
#include "cuda/runtime/event.hpp"
#include "cuda/runtime/graph.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/memory/allocator.hpp"
#include "cuda/runtime/memory/uploader.hpp"
#include "cuda/runtime/stopwatch.hpp"
#include "cuda/runtime/timer.hpp"

namespace blksprs::cuda {
namespace {

Allocator& allocator_of(const Context& context) {
  CallersGraph::forget_ended(context);
  return per_device<Allocator>(context);
}

/// Replays of the caller's graph copy the bytes from device memory that the graph keeps.
void upload_in_each_replay(const Context& context, const void* host, const Tensor& target) {
  Tensor kept;
  finish_now(context,
             [&] { kept = uploaded(host, target.shape(), target.dtype(), target.device()); });
  check(cudaMemcpyAsync(context.use(target), context.use(kept), bytes_of(target),
                        cudaMemcpyDeviceToDevice, context.stream()),
        "upload");
}

class CudaRuntime : public DeviceRuntime {
  std::shared_ptr<Storage> allocate(Device device, size_t bytes) const override {
    const Context context(device);
    return allocator_of(context).allocate(context, bytes);
  }

  void upload(const void* host, const Tensor& target) const override {
    refuse_capture("an upload",
                   "replays would not see new values; pass them as an input, and "
                   "build layouts and patterns from host data before the step");
    const Context context(target.device());
    if (context.callers_graph() != nullptr) return upload_in_each_replay(context, host, target);
    per_device<Uploader>(context).upload(context, context.use(target), host, bytes_of(target));
  }

  void download(const Tensor& source, void* host) const override {
    refuse_any_capture(source.device(), "reading a tensor",
                       "it waits for the GPU; return it from the step");
    const Context context(source.device());
    if (source.numel() > 0) {
      check(cudaMemcpyAsync(host, context.use(source), bytes_of(source), cudaMemcpyDeviceToHost,
                            context.stream()),
            "download");
    }
    synchronize(source.device());
  }

  void synchronize(Device device) const override {
    const Context context(device);
    context.synchronize("synchronize");
    per_device<IndexFaults>(context).rethrow(context);
  }

  void catch_up(Device device) const override {
    const Context context(device);
    CallersGraph::forget_ended(context);
    if (!context.is_capturing()) per_device<IndexFaults>(context).rethrow(context);
  }

  int64_t stream_key(Device device) const override {
    return static_cast<int64_t>(Context(device).stream_key());
  }

  std::function<void()> fence(Device device) const override {
    const Context context(device);
    if (context.is_capturing()) return [] {};  // the graph orders its own work
    const auto event = std::make_shared<Event>(cudaEventDisableTiming);
    event->record(context);
    return [device, event, home = context.stream_key()] {
      const Context waiting(device);
      // A capture may not depend on work outside it.
      if (waiting.stream_key() != home && !waiting.is_capturing()) event->hold_back(waiting);
    };
  }

  std::unique_ptr<DeviceGraph> capture(const ReplaySetup& setup,
                                       const std::function<void()>& enqueue) const override {
    return capture_graph(setup, enqueue);
  }

  std::shared_ptr<Storage> allocate_outside_graph(Device device, size_t bytes) const override {
    const Context context(device);
    return allocator_of(context).allocate_outside_graph(context, bytes);
  }

  bool caller_captures(Device device) const override {
    return ReplaySetup::current() == nullptr && !is_default(current_stream(device)) &&
           Context(device).is_capturing();
  }

  void finish_now(Device device, const std::function<void()>& enqueue) const override {
    cuda::finish_now(Context(device), enqueue);
  }

  MemoryStats stats(Device device) const override { return allocator_of(Context(device)).stats(); }

  void reset_peak(Device device) const override { allocator_of(Context(device)).reset_peak(); }

  void empty_cache(Device device) const override {
    const Context context(device);
    if (!context.is_capturing()) allocator_of(context).empty_cache();
  }

  double time(Device device, const std::function<void()>& call) const override {
    refuse_any_capture(device, "benchmark", "it waits for the GPU");
    return device_time(Context(device), call);
  }

  std::unique_ptr<Stopwatch> start_stopwatch(Device device,
                                             const std::string& label) const override {
    return cuda::start_stopwatch(Context(device), label);
  }
};

}  // namespace

const DeviceRuntime& device_runtime() {
  static const CudaRuntime runtime;
  return runtime;
}

}  // namespace blksprs::cuda
