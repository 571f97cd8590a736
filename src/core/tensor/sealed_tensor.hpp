#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "core/runtime/cache.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {

/// A contiguous tensor that nothing changes any more. Any thread and stream may read it, even while
/// the work that fills it is still queued.
class SealedTensor {
 public:
  SealedTensor() = default;
  explicit SealedTensor(const Tensor& tensor);

  bool defined() const { return state_ != nullptr; }
  Device device() const { return state_->tensor.device(); }
  /// For this thread's stream on `device`. On its own device that is no copy, and no wait.
  Tensor on(Device device) const;
  /// The same, but a copy is kept for the stream's next call.
  Tensor kept_on(Device device) const;
  /// From a GPU, the first call copies it.
  const Tensor& host() const;

 private:
  struct State {
    Tensor tensor;
    std::function<void()> await_filled;
    Tensor host;
    std::once_flag downloaded;
    Cache<CachedTensor> copies;
  };

  std::shared_ptr<State> state_;
};

}  // namespace blksprs
