#include "core/tensor/tensor_impl.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/allocator.hpp"
#include "cuda/runtime/event.hpp"
#include "cuda/runtime/graph.hpp"
#include "cuda/runtime/index_faults.hpp"
#include "cuda/runtime/stopwatch.hpp"
#include "cuda/runtime/timer.hpp"
#include "cuda/runtime/uploader.hpp"

namespace blksprs::cuda {
namespace {

class CudaRuntime : public DeviceRuntime {
  std::shared_ptr<Storage> allocate(Device device, size_t bytes) const override {
    const Context context(device);
    return per_device<Allocator>(context).allocate(context, bytes);
  }

  void upload(const void* host, const Tensor& target) const override {
    refuse_capture("an upload",
                   "replays would not see new values; pass them as an input, and "
                   "build layouts and patterns from host data before the step");
    const Context context(target.device());
    per_device<Uploader>(context).upload(context, context.use(target), host, bytes_of(target));
  }

  void download(const Tensor& source, void* host) const override {
    refuse_capture("reading a tensor", "it waits for the GPU; return it from the step");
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
    return per_device<Allocator>(context).allocate_outside_graph(context, bytes);
  }

  MemoryStats stats(Device device) const override {
    return per_device<Allocator>(Context(device)).stats();
  }

  void reset_peak(Device device) const override {
    per_device<Allocator>(Context(device)).reset_peak();
  }

  void empty_cache(Device device) const override {
    const Context context(device);
    per_device<Allocator>(context).empty_cache();
  }

  double time(Device device, const std::function<void()>& call) const override {
    refuse_capture("benchmark", "it waits for the GPU");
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
