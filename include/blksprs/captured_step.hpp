#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup autograd
/// @{

namespace detail {
class [[gnu::visibility("hidden")]] StepCapture;
}

/// Runs a step of training or inference as one CUDA graph, a recording of kernel launches that can
/// be replayed. Each call is one step. The first runs the function as usual, the second captures
/// it, and later calls only replay. On the CPU every call runs the function.
///
/// A replay sees new inputs, tensors that were changed in place, each optimiser's learning rate,
/// and fresh random numbers. Everything else that the host computed stays as it was captured. A
/// step that waits for the GPU, uploads data or computes on the CPU throws an Error.
class CapturedStep {
 public:
  /// The step itself. It gets copies of the inputs on the device, and its result may be undefined.
  using Function = std::function<Tensor(const std::vector<Tensor>& inputs)>;

  /// Stores the function. Nothing runs until the first call.
  explicit CapturedStep(Function step, Device device = Device::best());
  /// Takes over the function and the recording of `other`.
  CapturedStep(CapturedStep&& other) noexcept;
  /// Replaces this step with `other`.
  CapturedStep& operator=(CapturedStep&& other) noexcept;
  /// Waits for the last replay.
  ~CapturedStep();

  /// Runs one step. The inputs may be on any device, and must have the shapes and types that they
  /// had in the first call. No later replay overwrites the result, and no gradient flows through
  /// it.
  Tensor operator()(const std::vector<Tensor>& inputs = {});

 private:
  std::unique_ptr<detail::StepCapture> capture_;
};

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
