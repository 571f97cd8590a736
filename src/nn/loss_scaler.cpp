#include "blksprs/nn/loss_scaler.hpp"

#include <algorithm>
#include <cmath>

#include "blksprs/ops/arithmetic.hpp"
#include "core/runtime/replay_setup.hpp"
#include "nn/gradients.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kOp = "LossScaler";
/// Far beyond what f16 needs, and far within f32.
constexpr double kLargestScale = 0x1p64;

void refuse_captured_step() { refuse_capture(kOp, "the host decides its scale, step by step"); }

bool has_finite_gradients(const Optimizer& optimizer) {
  return std::ranges::all_of(gradients_by_device(optimizer.parameters()), [](const auto& grads) {
    const OpScope scope(kOp, grads);
    return std::isfinite(sum_of_squares(grads).template item<double>());
  });
}

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options)
    : scale_(options.initial_scale), growth_interval_(options.growth_interval) {
  if (std::isnan(scale_) || scale_ < 1 || scale_ > kLargestScale)
    fail(kOp, "expected an initial_scale from 1 to 2^64, got {}", scale_);
  check_positive(kOp, "growth_interval", growth_interval_);
}

Tensor LossScaler::scaled(const Tensor& loss) const {
  refuse_captured_step();
  check_floating(kOp, "loss", loss);
  if (is_unscaled_) fail(kOp, "expected step after unscale, got another loss to scale");
  return loss.to(compute_type(loss.dtype())) * scale_;
}

void LossScaler::unscale(const Optimizer& optimizer) {
  refuse_captured_step();
  if (is_unscaled_) fail(kOp, "the gradients of this step are unscaled already");
  const auto lists = gradients_by_device(optimizer.parameters());
  for (const auto& grads : lists) {
    if (std::ranges::count(grads, DType::f16, &Tensor::dtype) > 0)
      fail(kOp, "expected f32 parameters under Autocast, got f16, where gradients would vanish");
  }
  for (const auto& grads : lists) {
    const OpScope scope(kOp, grads);
    scale_all(grads, filled({}, 1 / scale_, DType::f64, grads[0].device()));
  }
  is_unscaled_ = true;
}

void LossScaler::step(Optimizer& optimizer) {
  refuse_captured_step();
  if (!is_unscaled_) unscale(optimizer);
  is_unscaled_ = false;
  if (!has_finite_gradients(optimizer)) {
    scale_ = std::max(scale_ / 2, 1.0);
    steps_at_scale_ = 0;
    ++skipped_steps_;
    return;
  }
  optimizer.step();
  if (++steps_at_scale_ < growth_interval_) return;
  scale_ = std::min(scale_ * 2, kLargestScale);
  steps_at_scale_ = 0;
}

}  // namespace blksprs::nn
