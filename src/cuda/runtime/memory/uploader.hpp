#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <mutex>

#include "cuda/runtime/event.hpp"

namespace blksprs::cuda {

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

}  // namespace blksprs::cuda
