#include "cuda/context.hpp"

#include <memory>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "core/settings.hpp"
#include "core/tensor_impl.hpp"
#include "cuda/cublas.hpp"

namespace blksprs::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so not again by the next call
  fail(what, "CUDA error: {}", cudaGetErrorString(status));
}

Context::Context(Device device) : device_(device), stream_(current_stream()) {
  check(cudaGetDevice(&previous_device_), "cudaGetDevice");
  if (previous_device_ != device.index()) check(cudaSetDevice(device.index()), "cudaSetDevice");
}

Context::~Context() {
  if (previous_device_ != device_.index()) cudaSetDevice(previous_device_);
}

uintptr_t Context::stream_key() const {
  thread_local const char this_thread = 0;
  if (stream_ == cudaStreamPerThread) return reinterpret_cast<uintptr_t>(&this_thread);
  return stream_ == cudaStreamLegacy ? 0 : reinterpret_cast<uintptr_t>(stream_);
}

bool Context::is_capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_, &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

int Context::attribute(cudaDeviceAttr which) const {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device_.index()), "cudaDeviceGetAttribute");
  return value;
}

cublasContext* Context::cublas() {
  constexpr int64_t kWorkspaceBytes = 32 << 20;  // what cuBLAS recommends for Hopper
  using Owner =
      std::unique_ptr<cublasContext, decltype([](cublasHandle_t h) { cublasDestroy(h); })>;
  thread_local std::map<int, Owner> handles;
  Owner& handle = handles[device_.index()];
  if (!handle) {
    cublasHandle_t created = nullptr;
    check(cublasCreate(&created), "cublasCreate");
    handle.reset(created);
    // Partial sums stay in f32.
    check(cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
          "cublasSetMathMode");
  }
  // Past `allocate`, so that the Profiler does not count it as the op's bytes.
  workspace_ = tensor_over(backend(device_).runtime.allocate(device_, kWorkspaceBytes),
                           {kWorkspaceBytes}, {1}, DType::boolean, device_);
  check(cublasSetStream(handle.get(), stream_), "cublasSetStream");
  check(cublasSetWorkspace(handle.get(), use(workspace_), kWorkspaceBytes), "cublasSetWorkspace");
  return handle.get();
}

Tensor Context::allocate(const Shape& shape, DType dtype) const {
  return blksprs::allocate(shape, dtype, device_);
}

Tensor Context::allocate_zeros(const Shape& shape, DType dtype) const {
  Tensor zeros = allocate(shape, dtype);
  check(cudaMemsetAsync(use(zeros), 0, bytes_of(zeros), stream_), "cudaMemsetAsync");
  return zeros;
}

void* Context::use_memory(const Tensor& x) const {
  const auto& impl = impl_of(x);
  if (impl.storage->home_stream != stream_key()) impl.storage->crossed_streams = true;
  return impl.data;
}

}  // namespace blksprs::cuda
