#include "cuda/runtime/context.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so not again by the next call
  fail(what, "CUDA error: {}", cudaGetErrorString(status));
}

Context::Context(Device device)
    : device_(device), stream_(current_stream()), setup_(ReplaySetup::current()) {
  if (setup_ != nullptr && (setup_->device != device || setup_->stream != stream_))
    refuse_capture("work on another stream or GPU", "a step's graph holds one stream");
  check(cudaGetDevice(&previous_device_), "cudaGetDevice");
  if (previous_device_ != device.index()) check(cudaSetDevice(device.index()), "cudaSetDevice");
}

Context::~Context() {
  if (previous_device_ != device_.index()) cudaSetDevice(previous_device_);
}

uintptr_t Context::stream_key() const {
  thread_local const char this_thread = 0;
  if (setup_ != nullptr) return setup_->home_stream;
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

int Context::capability() const {
  thread_local std::pair<int, int> last{-1, 0};  // with its device
  if (last.first != device_.index()) {
    last = {device_.index(), 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                                 attribute(cudaDevAttrComputeCapabilityMinor)};
  }
  return last.second;
}

void Context::synchronize(const char* op) const {
  refuse_capture(op, "it waits for the GPU");
  check(cudaStreamSynchronize(stream_), op);
}

Tensor Context::allocate(const Shape& shape, DType dtype) const {
  return blksprs::allocate(shape, dtype, device_);
}

Tensor Context::allocate_zeros(const Shape& shape, DType dtype) const {
  Tensor zeros = allocate(shape, dtype);
  check(cudaMemsetAsync(use(zeros), 0, bytes_of(zeros), stream_), "cudaMemsetAsync");
  return zeros;
}

Tensor Context::upload_constant(const void* host, size_t bytes) const {
  if (setup_ != nullptr) return setup_->constant(host, bytes);
  return uploaded(host, {bytes}, DType::boolean, device_);
}

void* Context::use_memory(const Tensor& x) const {
  const auto& impl = impl_of(x);
  Storage& storage = *impl.storage;
  if (storage.is_abandoned)
    fail("Tensor", "this one of shape {} has no values: it comes from a failed capture", x.shape());
  if (setup_ == nullptr) {
    if (storage.home_stream != stream_key()) storage.crossed_streams = true;
  } else if (storage.home_stream != setup_->pool) {
    setup_->keep(impl.storage);
  }
  return impl.data;
}

}  // namespace blksprs::cuda
