#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup autograd Gradients
/// Ops on tensors that require a gradient are recorded in a *graph*. Each recorded op has a
/// *closure*, a function that turns the gradient of its result into those of its inputs. A backward
/// pass runs the closures from the last op to the first.
/// @{

/// While it lives, this thread records no ops in the graph.
class NoGrad {
 public:
  /// Turns recording off.
  [[nodiscard]] NoGrad();
  /// Restores the previous setting.
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool previous_;
};

/// Whether this thread records ops.
bool grad_enabled();

/// While it lives, this thread computes in mixed precision. Products and attention cast their f32,
/// f16 and bf16 operands to one type, and norms and losses give f32. Tensors in f64 stay f64.
class Autocast {
 public:
  /// Sets the type to cast to. `std::nullopt` turns casting off.
  [[nodiscard]] explicit Autocast(std::optional<DType> dtype);
  /// Restores the previous setting.
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  std::optional<DType> previous_;
};

/// The type of this thread's innermost Autocast.
std::optional<DType> autocast_dtype();

/// While it lives, an op of this thread throws if its result or one of its gradients holds a NaN.
/// The Error names the op. Each op then waits for the GPU.
class DetectAnomaly {
 public:
  /// Turns the search for NaN on.
  [[nodiscard]] DetectAnomaly();
  /// Restores the previous setting.
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  bool previous_;
};

/// Whether this thread is inside DetectAnomaly.
bool anomaly_detection_enabled();

namespace detail {
uint64_t version_of(const Tensor& tensor);
inline uint64_t version_of(const BlksprsTensor& tensor) { return version_of(tensor.values()); }
void check_version(const AnyTensor& tensor, uint64_t saved);
}  // namespace detail

/// Keeps a Tensor or a BlksprsTensor for a closure. It detaches the tensor, so that the graph has
/// no cycles of ownership, and it notices later in-place changes.
template <class T>
class Saved {
 public:
  /// Holds an undefined tensor.
  Saved() = default;
  /// Keeps `tensor`, which may be undefined.
  explicit Saved(const T& tensor)
      : tensor_(tensor.defined() ? tensor.detach() : T()), version_(detail::version_of(tensor)) {}

  /// Returns the tensor. Throws if an in-place op has changed it since it was saved.
  T get() const {
    detail::check_version(tensor_, version_);
    return tensor_;
  }

 private:
  T tensor_;
  uint64_t version_ = 0;
};

/// Maps the gradient of a result to one gradient for each input. An undefined entry means that the
/// input gets none.
template <class Result, class Input>
using GradientClosure = std::function<std::vector<Input>(const Result&)>;

/// Records an op in the graph: returns `result`, with gradients flowing through `closure` to
/// `inputs`. Nothing is recorded under NoGrad, or if no input requires a gradient. The closure runs
/// once, under NoGrad and without Autocast, and is then freed. What it returns is converted to the
/// inputs' types.
Tensor attach_gradient(Tensor result, const std::vector<Tensor>& inputs,
                       GradientClosure<Tensor, Tensor> closure);

/// Records an op with a dense result and sparse inputs. The gradient of a sparse input has that
/// input's layout.
Tensor attach_gradient(const Tensor& result, const std::vector<BlksprsTensor>& inputs,
                       GradientClosure<Tensor, BlksprsTensor> closure);
/// Records an op with a dense result and inputs of both kinds.
Tensor attach_gradient(const Tensor& result, const std::vector<AnyTensor>& inputs,
                       GradientClosure<Tensor, AnyTensor> closure);
/// Records an op with a sparse result and dense inputs.
BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<Tensor>& inputs,
                              GradientClosure<BlksprsTensor, Tensor> closure);
/// Records an op with a sparse result and sparse inputs.
BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<BlksprsTensor>& inputs,
                              GradientClosure<BlksprsTensor, BlksprsTensor> closure);
/// Records an op with a sparse result and inputs of both kinds.
BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<AnyTensor>& inputs,
                              GradientClosure<BlksprsTensor, AnyTensor> closure);

/// Records an op with several results. The closure gets zeros for a result that nothing used.
std::vector<Tensor> attach_gradient(std::vector<Tensor> results, const std::vector<Tensor>& inputs,
                                    GradientClosure<std::vector<Tensor>, Tensor> closure);
/// Records an op with several results, where results and inputs may be dense or sparse.
std::vector<AnyTensor> attach_gradient(const std::vector<AnyTensor>& results,
                                       const std::vector<AnyTensor>& inputs,
                                       GradientClosure<std::vector<AnyTensor>, AnyTensor> closure);

/// Returns the gradients of `result` with respect to `inputs`, and changes no `grad()`. An input
/// that the result does not depend on gets zeros. Like `backward`, it frees the graph. `grad` is
/// the gradient that arrives at the result, and may be left out if that has one element.
std::vector<Tensor> gradients(const Tensor& result, const std::vector<Tensor>& inputs,
                              const Tensor& grad = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
