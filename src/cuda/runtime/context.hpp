#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "blksprs/error.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {
class ReplaySetup;
}

namespace blksprs::cuda {

class CallersGraph;

class OutOfGpuMemory : public Error {
 public:
  using Error::Error;
};

/// Throws an Error unless a CUDA call succeeded.
void check(cudaError_t status, const char* what);

/// Whether it is the stream that all threads share by default, which cannot be captured.
inline bool is_default(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy;
}

/// Whether it is a name that every device has, and not a stream that was created on one.
inline bool is_built_in(cudaStream_t stream) {
  return is_default(stream) || stream == cudaStreamPerThread;
}

/// For a scope, this thread may allocate memory and load kernels although a capture is under way.
/// In the mode that `torch.cuda.graph` uses, that would end the capture with an error.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { cudaThreadExchangeStreamCaptureMode(&other_); }
  ~RelaxedCaptureMode() { cudaThreadExchangeStreamCaptureMode(&other_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

 private:
  cudaStreamCaptureMode other_ = cudaStreamCaptureModeRelaxed;
};

/// Where work goes: a device and this thread's stream. The device is current while the context
/// lives, and the caller's is restored afterwards.
class Context {
 public:
  explicit Context(Device device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  Device device() const { return device_; }
  cudaStream_t stream() const { return stream_; }
  /// Equal for two contexts exactly when their work is ordered on one stream. A CapturedStep's
  /// work counts as its caller's, and the caller's graph as a stream of its own.
  uintptr_t stream_key() const;
  /// Whether the stream is being recorded into a graph, by a CapturedStep or by the caller.
  bool is_capturing() const { return setup_ != nullptr || callers_graph_ != nullptr; }
  /// Null unless a CapturedStep is capturing.
  ReplaySetup* replay_setup() const { return setup_; }
  /// Null unless the caller is capturing.
  CallersGraph* callers_graph() const { return callers_graph_; }
  /// The key of the pool from which the work takes its memory: its graph's, or else its stream's.
  uintptr_t pool() const;
  int multiprocessors() const;
  /// In bytes.
  size_t total_memory() const;
  /// The compute capability, such as 86 for 8.6.
  int capability() const;
  /// Waits for the stream.
  void synchronize(const char* op) const;

  /// Uninitialised memory on the stream.
  Tensor allocate(const Shape& shape, DType dtype) const;
  Tensor allocate_zeros(const Shape& shape, DType dtype) const;
  /// Bytes that are the same in every step, so that a captured one can have them too.
  Tensor upload_constant(const void* host, size_t bytes) const;

  /// x's address, for work on the stream. All kernels get their pointers here, so that the
  /// allocator knows which memory another stream may still be using.
  template <class T = void>
  T* use(const Tensor& x) const {
    return static_cast<T*>(use_memory(x));
  }
  /// The same, or null for an undefined tensor.
  template <class T = void>
  T* use_if_defined(const Tensor& x) const {
    return x.defined() ? use<T>(x) : nullptr;
  }

 private:
  void* use_memory(const Tensor& x) const;

  class CurrentDevice {
   public:
    explicit CurrentDevice(int index);
    ~CurrentDevice();
    CurrentDevice(const CurrentDevice&) = delete;
    CurrentDevice& operator=(const CurrentDevice&) = delete;

   private:
    int index_;
    int previous_ = 0;
  };

  Device device_;
  CurrentDevice current_;
  cudaStream_t stream_;
  ReplaySetup* setup_;
  CallersGraph* callers_graph_ = nullptr;
  std::optional<RelaxedCaptureMode> relaxed_;
  mutable std::optional<uintptr_t> stream_key_;
};

/// The one T of the context's device. It is never destroyed, because tensors in static storage may
/// outlive both it and the CUDA runtime.
template <class T>
T& per_device(const Context& context) {
  static std::mutex mutex;
  static auto* const instances = new std::map<int, T>;
  thread_local std::pair<int, T*> last{-1, nullptr};
  const int index = context.device().index();
  if (last.first != index) {
    const std::lock_guard lock(mutex);
    last = {index, &(*instances)[index]};
  }
  return *last.second;
}

}  // namespace blksprs::cuda
