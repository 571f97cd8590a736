#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/support.hpp"

namespace blksprs::testing {

/// A caller's stream that does not wait for the default one.
class Stream {
 public:
  Stream() { REQUIRE(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking) == cudaSuccess); }
  ~Stream() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  operator cudaStream_t() const { return stream_; }

  /// Holds later work back until the test has had time to enqueue it all.
  void stall() const {
    const auto sleep = [](void* stalls) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      --*static_cast<std::atomic<int>*>(stalls);
    };
    ++stalls_;
    REQUIRE(cudaLaunchHostFunc(stream_, sleep, &stalls_) == cudaSuccess);
  }
  bool is_stalled() const { return stalls_ > 0; }

 private:
  cudaStream_t stream_ = nullptr;
  mutable std::atomic<int> stalls_ = 0;
};

}  // namespace blksprs::testing
