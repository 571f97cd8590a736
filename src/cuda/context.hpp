#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <mutex>

#include "blksprs/tensor.hpp"

struct cublasContext;

namespace blksprs::cuda {

/// Throws an Error unless a CUDA call succeeded.
void check(cudaError_t status, const char* what);

/// Where work goes: a device and this thread's stream. The device is current while the context
/// lives, and the caller's is restored afterwards.
class Context {
 public:
  explicit Context(Device device);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  Device device() const { return device_; }
  cudaStream_t stream() const { return stream_; }
  /// Equal for two contexts exactly when their work is ordered on one stream.
  uintptr_t stream_key() const;
  /// Whether the stream is being recorded into a graph.
  bool is_capturing() const;
  int attribute(cudaDeviceAttr which) const;

  /// This thread's cuBLAS handle, set to the stream and to a workspace that the context holds.
  cublasContext* cublas();
  /// Uninitialised memory on the stream.
  Tensor allocate(const Shape& shape, DType dtype) const;
  Tensor allocate_zeros(const Shape& shape, DType dtype) const;

  /// x's address, for work on the stream. All kernels get their pointers here, so that the
  /// allocator knows which memory another stream may still be using.
  template <class T = void>
  T* use(const Tensor& x) const {
    return static_cast<T*>(use_memory(x));
  }
  /// The same, or null for an undefined tensor.
  template <class T>
  T* use_if_defined(const Tensor& x) const {
    return x.defined() ? use<T>(x) : nullptr;
  }

 private:
  void* use_memory(const Tensor& x) const;

  Device device_;
  int previous_device_ = 0;
  cudaStream_t stream_;
  Tensor workspace_;
};

/// The one T of the context's device. It is never destroyed, because tensors in static storage may
/// outlive both it and the CUDA runtime.
template <class T>
T& per_device(const Context& context) {
  static std::mutex mutex;
  static auto* const instances = new std::map<int, T>;
  const std::lock_guard lock(mutex);
  return (*instances)[context.device().index()];
}

}  // namespace blksprs::cuda
