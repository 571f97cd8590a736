#pragma once

#include <cstdint>

#include "blksprs/nn/optimizers.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup optimizers
/// @{

/// The settings of a LossScaler.
struct LossScalerOptions {
  /// The first factor on the loss, from 1 to 2^64.
  double initial_scale = 65536;
  /// The scale doubles after this many steps in a row without an overflow.
  int64_t growth_interval = 2000;
};

/// Keeps small gradients from vanishing under `Autocast(DType::f16)`, by scaling the loss up. It
/// serves one optimiser, whose parameters must not be f16 themselves.
class LossScaler {
 public:
  /// Starts at the options' initial scale.
  explicit LossScaler(const LossScalerOptions& options = {});
  /// Starts at another's scale and counts.
  LossScaler(const LossScaler& other);
  /// Takes another's scale and counts.
  LossScaler& operator=(const LossScaler& other);
  /// Leaves the optimiser as it is.
  ~LossScaler() = default;

  /// Returns the loss times the scale, in f32 or f64. Call `backward` on that.
  Tensor scaled(const Tensor& loss) const;
  /// Divides the gradients by the scale, so that you can clip or read them. Call it after the
  /// step's last backward pass, and at most once in a step.
  void unscale(const Optimizer& optimizer);
  /// Unscales the gradients if that is still to do, and steps the optimiser. If a gradient is not
  /// finite, it skips the step and halves the scale, though not below 1. Waits for the GPU, except
  /// in the replays of a CapturedStep.
  void step(Optimizer& optimizer);

  /// What `scaled` multiplies by now. Waits for the GPU.
  double scale() const;
  /// How many steps have met an overflow. Waits for the GPU.
  int64_t skipped_steps() const;

 private:
  const Tensor& state_on(Device device) const;

  /// The scale, the steps at that scale, and the skipped steps. It follows the loss's device.
  mutable Tensor state_;
  int64_t growth_interval_;
  bool is_unscaled_ = false;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
