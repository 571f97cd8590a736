#include "cuda/runtime/context.hpp"

#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/runtime/callers_graph.hpp"

namespace blksprs::cuda {
namespace {

/// Asks only if this thread's last call from the same place was for another device.
template <class Ask>
auto remembered(Device device, Ask ask) {
  thread_local std::pair<int, decltype(ask())> last{-1, {}};
  if (last.first != device.index()) last = {device.index(), ask()};
  return last.second;
}

int attribute(Device device, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device.index()), "cudaDeviceGetAttribute");
  return value;
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so not again by the next call
  fail(what, "CUDA error: {}", cudaGetErrorString(status));
}

Context::CurrentDevice::CurrentDevice(int index) : index_(index) {
  check(cudaGetDevice(&previous_), "cudaGetDevice");
  if (previous_ != index) check(cudaSetDevice(index), "cudaSetDevice");
}

Context::CurrentDevice::~CurrentDevice() {
  if (previous_ != index_) cudaSetDevice(previous_);
}

Context::Context(Device device)
    : device_(device),
      current_(device.index()),
      stream_(current_stream(device)),
      setup_(ReplaySetup::current()) {
  if (setup_ != nullptr) {
    if (setup_->device != device || setup_->stream != stream_)
      refuse_capture("work on another stream or GPU", "a step's graph holds one stream");
    stream_key_ = setup_->home_stream;
  } else if (is_default(stream_)) {
    stream_key_ = 0;
  } else if (callers_graph_ = CallersGraph::captured_on(*this); callers_graph_ != nullptr) {
    stream_key_ = callers_graph_->pool();
    relaxed_.emplace();
  }
}

uintptr_t Context::stream_key() const {
  if (!stream_key_) {
    unsigned long long id = 0;  // unlike a handle, an id is never reused
    check(cudaStreamGetId(stream_, &id), "cudaStreamGetId");
    stream_key_ = id + 1;
  }
  return *stream_key_;
}

uintptr_t Context::pool() const { return setup_ != nullptr ? setup_->pool : stream_key(); }

int Context::multiprocessors() const {
  return remembered(device_, [&] { return attribute(device_, cudaDevAttrMultiProcessorCount); });
}

size_t Context::total_memory() const {
  return remembered(device_, [&] {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device_.index()), "cudaGetDeviceProperties");
    return properties.totalGlobalMem;
  });
}

int Context::capability() const {
  return remembered(device_, [&] {
    return 10 * attribute(device_, cudaDevAttrComputeCapabilityMajor) +
           attribute(device_, cudaDevAttrComputeCapabilityMinor);
  });
}

void Context::synchronize(const char* op) const {
  refuse_any_capture(device_, op, "it waits for the GPU");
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
  if (storage.home_stream == pool()) return impl.data;
  if (setup_ != nullptr) {
    setup_->keep(impl.storage);
  } else {
    storage.crossed_streams = true;
    if (callers_graph_ == nullptr) {
      storage.note_other_stream(stream_key());
    } else if (!storage.borrowed) {
      callers_graph_->keep(impl.storage);
    }
  }
  return impl.data;
}

}  // namespace blksprs::cuda
