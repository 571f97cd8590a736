#include <algorithm>
#include <bit>
#include <cstring>
#include <list>

#include "core/tensor_impl.hpp"
#include "cuda/allocator.hpp"
#include "cuda/event.hpp"
#include "cuda/graph.hpp"
#include "cuda/index_faults.hpp"
#include "cuda/kernels.hpp"
#include "cuda/stopwatch.hpp"
#include "cuda/timer.hpp"

namespace blksprs::cuda {
namespace {

/// Uploads through pinned buffers, since a copy from ordinary memory may wait for the stream.
class Uploader {
 public:
  void upload(const Context& context, void* target, const void* host, size_t bytes) {
    const std::lock_guard lock(mutex_);
    const Buffer* buffer = idle_buffer(bytes);
    if (buffer != nullptr) host = std::memcpy(buffer->data, host, bytes);
    check(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, context.stream()), "upload");
    if (buffer != nullptr) {
      buffer->copied.record(context);
    } else {  // the caller's memory may be pinned, and then the copy has not even begun
      context.synchronize("upload");
    }
  }

 private:
  static constexpr size_t kSmallest = 64 << 10;
  static constexpr size_t kLargest = 8 << 20;
  static constexpr size_t kMostPinned = 64 << 20;

  struct Buffer {
    explicit Buffer(size_t bytes) : size(bytes) { check(cudaMallocHost(&data, size), "upload"); }
    size_t size;
    void* data = nullptr;
    Event copied{cudaEventDisableTiming};
  };

  /// Null if the upload is too large, or the host too far ahead of the GPU.
  const Buffer* idle_buffer(size_t bytes) {
    const size_t size = std::bit_ceil(std::max(bytes, kSmallest));
    const auto idle = std::find_if(buffers_.begin(), buffers_.end(), [&](const Buffer& buffer) {
      return buffer.size >= size && buffer.copied.has_passed();
    });
    if (idle != buffers_.end()) {
      buffers_.splice(buffers_.end(), buffers_, idle);
    } else if (size <= kLargest && pinned_bytes_ + size <= kMostPinned) {
      pinned_bytes_ += buffers_.emplace_back(size).size;
    } else {
      return nullptr;
    }
    return &buffers_.back();
  }

  std::mutex mutex_;
  std::list<Buffer> buffers_;  // the least recently used first
  size_t pinned_bytes_ = 0;
};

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

  std::unique_ptr<DeviceGraph> capture(const Recording& recording,
                                       const std::function<void()>& enqueue) const override {
    return capture_graph(recording, enqueue);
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
