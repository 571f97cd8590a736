// Host memory comes straight from the system's allocator.
#include <cstdlib>
#include <cstring>
#include <new>

#include "core/runtime/fail.hpp"
#include "core/runtime/host_memory.hpp"
#include "core/runtime/settings.hpp"
#include "core/runtime/wall_clock.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

/// A cache line, so that vector code splits a tensor the same way on every run.
constexpr std::align_val_t kAlignment{64};

std::atomic<size_t> bytes_in_use = 0;
std::atomic<size_t> peak_bytes = 0;

/// glibc returns free memory to the system beyond twice the largest block that it has seen freed,
/// up to 32 MiB. Without a large one, each training step would fault all its activations in anew.
void free_one_large_block() {
  void* volatile block = std::malloc(31 << 20);
  std::free(block);
}

class HostStorage : public Storage {
 public:
  explicit HostStorage(size_t bytes) : bytes_(bytes) {
    const bool reaches_new_mebibyte = (bytes_in_use + bytes) >> 20 > peak_bytes >> 20;
    if (!reaches_new_mebibyte || has_spare_host_memory(bytes))
      data = static_cast<std::byte*>(::operator new(bytes, kAlignment, std::nothrow));
    if (data == nullptr) fail_host_memory("allocate", formatted("{} bytes", bytes));
    if (nan_fill_enabled()) std::memset(data, kNanByte, bytes);
    const size_t now = bytes_in_use += bytes;
    for (size_t peak = peak_bytes; peak < now && !peak_bytes.compare_exchange_weak(peak, now);) {
    }
  }

  ~HostStorage() override {
    ::operator delete(data, kAlignment);
    bytes_in_use -= bytes_;
  }

 private:
  size_t bytes_;
};

class HostRuntime : public DeviceRuntime {
 public:
  HostRuntime() { free_one_large_block(); }

 private:
  std::shared_ptr<Storage> allocate(Device, size_t bytes) const override {
    return std::make_shared<HostStorage>(bytes);
  }

  void upload(const void* host, const Tensor& target) const override {
    std::memcpy(target.data<void>(), host, bytes_of(target));
  }

  void download(const Tensor& source, void* host) const override {
    if (source.numel() > 0) std::memcpy(host, source.data<void>(), bytes_of(source));
  }

  void synchronize(Device) const override {}  // every kernel has finished when it returns
  void catch_up(Device) const override {}
  int64_t stream_key(Device) const override { return 0; }
  std::function<void()> fence(Device) const override {
    return [] {};
  }

  std::unique_ptr<DeviceGraph> capture(const ReplaySetup&,
                                       const std::function<void()>&) const override {
    fail("capture", "the CPU has no graphs");
  }
  std::shared_ptr<Storage> allocate_outside_graph(Device device, size_t bytes) const override {
    return allocate(device, bytes);
  }

  bool caller_captures(Device) const override { return false; }
  void finish_now(Device, const std::function<void()>& enqueue) const override { enqueue(); }

  MemoryStats stats(Device) const override { return {bytes_in_use, bytes_in_use, peak_bytes}; }
  void reset_peak(Device) const override { peak_bytes = bytes_in_use.load(); }
  void empty_cache(Device) const override {}  // nothing is cached

  double time(Device, const std::function<void()>& call) const override {
    WallClock clock;
    call();
    clock.stop();
    return clock.milliseconds();
  }

  std::unique_ptr<Stopwatch> start_stopwatch(Device, const std::string&) const override {
    return std::make_unique<WallClock>();
  }
};

}  // namespace

const DeviceRuntime& device_runtime() {
  static const HostRuntime runtime;
  return runtime;
}

}  // namespace blksprs::cpu
