#include "blksprs/nn/loss_scaler.hpp"

#include <cmath>
#include <map>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/kernels/reduction.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kOp = "LossScaler";
/// Far beyond what f16 needs, and far within f32.
constexpr double kLargestScale = 0x1p64;

std::vector<Tensor> gradients_of(const Optimizer& optimizer) {
  std::vector<Tensor> grads;
  for (const Tensor& parameter : optimizer.parameters()) {
    if (parameter.grad().defined() && parameter.numel() > 0) grads.push_back(parameter.grad());
  }
  return grads;
}

/// A sum is finite only if all its terms are. Each device is read once.
bool are_finite(const std::vector<Tensor>& grads) {
  const OpScope scope(kOp, grads);
  std::map<int, std::vector<Tensor>> sums;
  for (const Tensor& grad : grads) {
    const Device device = grad.device();
    sums[device.is_cpu() ? -1 : device.index()].push_back(
        backend(device).reduction.reduce(ReduceOp::sum, reshaped(grad, {1, grad.numel(), 1})));
  }
  return std::all_of(sums.begin(), sums.end(), [](const auto& of_device) {
    return std::isfinite(sum(cat(of_device.second)).template item<double>());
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
  check_floating(kOp, "loss", loss);
  if (is_unscaled_) fail(kOp, "expected step after unscale, got another loss to scale");
  return loss.to(compute_type(loss.dtype())) * scale_;
}

void LossScaler::unscale(const Optimizer& optimizer) {
  if (is_unscaled_) fail(kOp, "the gradients of this step are unscaled already");
  std::vector<Tensor> grads = gradients_of(optimizer);
  for (const Tensor& grad : grads) {
    if (grad.dtype() == DType::f16)
      fail(kOp, "expected f32 parameters under Autocast, got f16, where gradients would vanish");
  }
  const OpScope scope(kOp, grads);
  for (Tensor& grad : grads) grad /= scale_;
  is_unscaled_ = true;
}

void LossScaler::step(Optimizer& optimizer) {
  if (!is_unscaled_) unscale(optimizer);
  is_unscaled_ = false;
  if (!are_finite(gradients_of(optimizer))) {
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
