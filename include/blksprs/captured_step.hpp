#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

namespace detail {
class [[gnu::visibility("hidden")]] StepCapture;
}

/// A step of training or inference that runs as one CUDA graph. Each call is one step: the first
/// runs the function as usual, the second captures it, and from then on the function is not called
/// again. On the CPU every call runs it.
///
/// Replays see new inputs, whatever has been changed in place, each optimiser's learning rate, and
/// fresh random numbers. All else that the host computed stays as it was captured. A step that
/// waits for the GPU, uploads, or computes on the CPU gives an Error.
class CapturedStep {
 public:
  /// Gets copies of the inputs, on the device. Its result may be undefined.
  using Function = std::function<Tensor(const std::vector<Tensor>& inputs)>;

  /// Nothing runs until the first call.
  explicit CapturedStep(Function step, Device device = Device::best());
  CapturedStep(CapturedStep&& other) noexcept;
  CapturedStep& operator=(CapturedStep&& other) noexcept;
  /// Waits for the last replay.
  ~CapturedStep();

  /// The inputs may be on any device, and have the shapes and types of the first call's. The result
  /// is the caller's own, outside any graph.
  Tensor operator()(const std::vector<Tensor>& inputs = {});

 private:
  std::unique_ptr<detail::StepCapture> capture_;
};

}  // namespace blksprs

#pragma GCC visibility pop
