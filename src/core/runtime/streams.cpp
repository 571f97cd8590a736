#include "blksprs/runtime.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"

namespace blksprs {
namespace {

thread_local detail::Streams streams;

/// Without an index, every GPU is switched.
void switch_to(CUstream_st* stream, std::optional<int> gpu) {
  if (gpu && *gpu >= std::ssize(streams.of_gpu))
    fail("StreamGuard", "expected one of the first {} GPUs, got cuda:{}", streams.of_gpu.size(),
         *gpu);
  const ReplaySetup* setup = ReplaySetup::current();
  const auto captured = [&](int index) {
    const bool stands_in =
        setup != nullptr && setup->device.index() == index && stream == setup->callers_stream;
    return stands_in ? setup->stream : stream;
  };
  for (int index = 0; index < std::ssize(streams.of_gpu); ++index) {
    if (index == gpu.value_or(index)) streams.of_gpu[index] = captured(index);
  }
  streams.innermost = captured(gpu.value_or(setup != nullptr ? setup->device.index() : 0));
}

}  // namespace

StreamGuard::StreamGuard(CUstream_st* stream) : previous_(streams) {
  switch_to(stream, gpu_of_stream(stream));
}

StreamGuard::StreamGuard(CUstream_st* stream, Device device) : previous_(streams) {
  if (device.is_cuda()) switch_to(stream, device.index());
}

StreamGuard::~StreamGuard() { streams = previous_; }

CUstream_st* current_stream() { return streams.innermost; }

CUstream_st* current_stream(Device device) {
  const bool has_one = device.is_cuda() && device.index() < std::ssize(streams.of_gpu);
  return has_one ? streams.of_gpu[device.index()] : nullptr;
}

}  // namespace blksprs
