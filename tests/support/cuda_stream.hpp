#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/support.hpp"

namespace blksprs::testing {

/// Holds later work back until the test has had time to enqueue it all. `stalls` counts those that
/// have not ended.
inline void stall(cudaStream_t stream, std::atomic<int>& stalls) {
  const auto sleep = [](void* count) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    --*static_cast<std::atomic<int>*>(count);
  };
  ++stalls;
  REQUIRE(cudaLaunchHostFunc(stream, sleep, &stalls) == cudaSuccess);
}

/// A caller's stream, which by default does not wait for the default one.
class Stream {
 public:
  explicit Stream(unsigned flags = cudaStreamNonBlocking) {
    REQUIRE(cudaStreamCreateWithFlags(&stream_, flags) == cudaSuccess);
  }
  ~Stream() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  operator cudaStream_t() const { return stream_; }

  void stall() const { testing::stall(stream_, stalls_); }
  bool is_stalled() const { return stalls_ > 0; }

 private:
  cudaStream_t stream_ = nullptr;
  mutable std::atomic<int> stalls_ = 0;
};

}  // namespace blksprs::testing
