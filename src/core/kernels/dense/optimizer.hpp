#pragma once

#include <span>

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/optimizer.cuh"
#include "core/runtime/varying.cuh"

namespace blksprs {

/// Contiguous tensors of one shape. The moments are in the compute type, or undefined.
struct Update {
  Tensor parameter;
  Tensor grad;
  Tensor m;
  Tensor v;
  /// For a parameter in f16 or bf16: its last value in f32. That stands for each element that it
  /// still rounds to, and receives the new value.
  Tensor unrounded;
  Varying<Rates> rates;
};

/// For a replayed step, and so only on CUDA: a boolean scalar that says whether to leave everything
/// as it is, and an f64 one with the number of skipped steps that the rates have counted.
struct Skipping {
  Tensor skips{};
  Tensor skipped{};
};

/// Each call takes any number of contiguous floating tensors of one device, in any mix of types.
class OptimizerKernels {
 public:
  virtual ~OptimizerKernels() = default;

  /// d = g + decay p;  d = m = momentum m + d, if there is an m;  p = p - step_size d.
  virtual void sgd(std::span<const Update> updates, double momentum,
                   const Skipping& skipping) const = 0;
  /// m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g²;
  /// p = decay p - step_size m / (sqrt(v) / root_correction + eps).
  virtual void adamw(std::span<const Update> updates, const AdamConstants& constants,
                     const Skipping& skipping) const = 0;

  /// An f64 scalar. There is at least one tensor, and none is empty.
  virtual Tensor sum_of_squares(std::span<const Tensor> tensors) const = 0;
  /// Multiplies each in place by an f64 scalar.
  virtual void scale(std::span<const Tensor> tensors, const Tensor& factor) const = 0;
};

}  // namespace blksprs
