#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// Stops this thread from recording ops, for a scope.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool previous_;
};

/// Whether this thread records ops.
bool grad_enabled();

/// For a scope, this thread's products and attention cast their f32, f16 and bf16 operands to
/// `dtype`, and its norms and losses give f32. f64 stays f64. `std::nullopt` turns that off.
class Autocast {
 public:
  explicit Autocast(std::optional<DType> dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  std::optional<DType> previous_;
};

/// The type of this thread's innermost Autocast.
std::optional<DType> autocast_dtype();

/// For a scope, an op of this thread throws an Error that names it if its result, or a gradient
/// from its closure, holds a NaN. Each op then waits for the GPU.
class DetectAnomaly {
 public:
  DetectAnomaly();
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

/// How a closure keeps a Tensor or BlksprsTensor: detached, so that the graph has no cycles.
template <class T>
class Saved {
 public:
  Saved() = default;
  /// `tensor` may be undefined.
  explicit Saved(const T& tensor)
      : tensor_(tensor.defined() ? tensor.detach() : T()), version_(detail::version_of(tensor)) {}

  /// The tensor. Throws if an in-place op has changed it since.
  T get() const {
    detail::check_version(tensor_, version_);
    return tensor_;
  }

 private:
  T tensor_;
  uint64_t version_ = 0;
};

/// Maps the gradient of a result to one gradient for each input; an undefined one means none.
template <class Result, class Input>
using GradientClosure = std::function<std::vector<Input>(const Result&)>;

/// How every op joins the graph: returns `result`, with gradients flowing through `closure` to
/// `inputs`. Nothing is recorded under NoGrad, or if no input requires a gradient. The closure runs
/// once, under NoGrad, and is then freed; what it returns is converted to the inputs' types.
Tensor attach_gradient(Tensor result, const std::vector<Tensor>& inputs,
                       GradientClosure<Tensor, Tensor> closure);

// The same with sparse results or inputs. A sparse input's gradient has that input's layout.
Tensor attach_gradient(const Tensor& result, const std::vector<BlksprsTensor>& inputs,
                       GradientClosure<Tensor, BlksprsTensor> closure);
Tensor attach_gradient(const Tensor& result, const std::vector<AnyTensor>& inputs,
                       GradientClosure<Tensor, AnyTensor> closure);
BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<Tensor>& inputs,
                              GradientClosure<BlksprsTensor, Tensor> closure);
BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<BlksprsTensor>& inputs,
                              GradientClosure<BlksprsTensor, BlksprsTensor> closure);
BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<AnyTensor>& inputs,
                              GradientClosure<BlksprsTensor, AnyTensor> closure);

// The same with several results. One that nothing used arrives with a gradient of zeros.
std::vector<Tensor> attach_gradient(std::vector<Tensor> results, const std::vector<Tensor>& inputs,
                                    GradientClosure<std::vector<Tensor>, Tensor> closure);
std::vector<AnyTensor> attach_gradient(const std::vector<AnyTensor>& results,
                                       const std::vector<AnyTensor>& inputs,
                                       GradientClosure<std::vector<AnyTensor>, AnyTensor> closure);

/// The gradients of `result` for `inputs`, zeros where it does not depend on one. Like `backward`
/// it frees the graph, but it changes no `grad()`. `grad` may be left out for a one-element result.
std::vector<Tensor> gradients(const Tensor& result, const std::vector<Tensor>& inputs,
                              const Tensor& grad = {});

}  // namespace blksprs

#pragma GCC visibility pop
