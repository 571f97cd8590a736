#pragma once

#include <cstdint>

#include "blksprs/nn/optimizers.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// The settings of a LossScaler.
struct LossScalerOptions {
  /// From 1 to 2^64.
  double initial_scale = 65536;
  /// The scale doubles after this many steps in a row without an overflow.
  int64_t growth_interval = 2000;
};

/// Keeps small gradients from vanishing under `Autocast(DType::f16)`, by scaling the loss up. It
/// serves one optimiser, whose parameters are not f16 themselves.
class LossScaler {
 public:
  explicit LossScaler(const LossScalerOptions& options = {});

  /// The loss times the scale, in f32 or f64, to call `backward` on.
  Tensor scaled(const Tensor& loss) const;
  /// Divides the gradients by the scale, for clipping or reading them: after the step's last
  /// backward, and at most once.
  void unscale(const Optimizer& optimizer);
  /// Unscales if that is still to do, and steps. If a gradient is not finite, it skips the step and
  /// halves the scale, down to 1. Waits for the GPU.
  void step(Optimizer& optimizer);

  /// What `scaled` multiplies by now.
  double scale() const { return scale_; }
  /// How many steps have met an overflow.
  int64_t skipped_steps() const { return skipped_steps_; }

 private:
  double scale_;
  int64_t growth_interval_;
  int64_t steps_at_scale_ = 0;
  int64_t skipped_steps_ = 0;
  bool is_unscaled_ = false;
};

}  // namespace blksprs::nn

#pragma GCC visibility pop
