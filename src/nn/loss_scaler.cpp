#include "blksprs/nn/loss_scaler.hpp"

#include <algorithm>
#include <cmath>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/joining.hpp"
#include "nn/gradients.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kScalerOp = "LossScaler";
/// Far beyond what f16 needs, and far within f32.
constexpr double kLargestScale = 0x1p64;

enum Field { kScale, kStepsAtScale, kSkippedSteps };

/// A boolean scalar on that device.
Tensor has_overflow(const Optimizer& optimizer, Device device) {
  Tensor squares = filled({}, 0, DType::f64, device);
  for (const auto& grads : gradients_by_device(optimizer.parameters())) {
    const OpScope scope(kScalerOp, grads);
    squares += sum_of_squares(grads).to(device);
  }
  return ~(squares < INFINITY);
}

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options)
    : state_(Tensor::from_vector<double>({options.initial_scale, 0, 0}, {3}, DType::f64)),
      growth_interval_(options.growth_interval) {
  const double scale = options.initial_scale;
  if (std::isnan(scale) || scale < 1 || scale > kLargestScale)
    fail(kScalerOp, "expected an initial_scale from 1 to 2^64, got {}", scale);
  check_positive(kScalerOp, "growth_interval", growth_interval_);
}

LossScaler::LossScaler(const LossScaler& other)
    : state_(other.state_.clone()),
      growth_interval_(other.growth_interval_),
      is_unscaled_(other.is_unscaled_) {}

LossScaler& LossScaler::operator=(const LossScaler& other) {
  if (this == &other) return *this;
  state_.copy_(other.state_);  // in place, since a captured step may know the memory
  growth_interval_ = other.growth_interval_;
  is_unscaled_ = other.is_unscaled_;
  return *this;
}

const Tensor& LossScaler::state_on(Device device) const { return state_ = state_.to(device); }

double LossScaler::scale() const { return state_[kScale].item<double>(); }
int64_t LossScaler::skipped_steps() const {
  return static_cast<int64_t>(state_[kSkippedSteps].item<double>());
}

Tensor LossScaler::scaled(const Tensor& loss) const {
  check_floating(kScalerOp, "loss", loss);
  if (is_unscaled_) fail(kScalerOp, "expected step after unscale, got another loss to scale");
  const DType dtype = compute_type(loss.dtype());
  return loss.to(dtype) * copy_of(state_on(loss.device())[kScale], dtype);
}

void LossScaler::unscale(const Optimizer& optimizer) {
  if (is_unscaled_) fail(kScalerOp, "the gradients of this step are unscaled already");
  const auto lists = gradients_by_device(optimizer.parameters());
  for (const auto& grads : lists) {
    if (std::ranges::count(grads, DType::f16, &Tensor::dtype) > 0)
      fail(kScalerOp,
           "expected f32 parameters under Autocast, got f16, where gradients would vanish");
  }
  for (const auto& grads : lists) {
    const OpScope scope(kScalerOp, grads);
    scale_all(grads, 1 / state_[kScale].to(grads[0].device()));
  }
  is_unscaled_ = true;
}

void LossScaler::step(Optimizer& optimizer) {
  if (!is_unscaled_) unscale(optimizer);
  is_unscaled_ = false;
  const Tensor skips = has_overflow(optimizer, state_.device());
  optimizer.step_unless(skips);
  const auto next = [&](const Expr& overflows, const Expr& scale, const Expr& steps,
                        const Expr& skipped) {
    const Expr grows = steps + 1 >= growth_interval_;
    return std::tuple(where(overflows, maximum(scale / 2, 1),
                            where(grows, minimum(scale * 2, kLargestScale), scale)),
                      where(overflows | grows, 0, steps + 1), skipped + overflows);
  };
  const auto [scale, steps, skipped] =
      fuse(next, skips, state_[kScale], state_[kStepsAtScale], state_[kSkippedSteps]);
  state_.copy_(stack({scale, steps, skipped}));
}

}  // namespace blksprs::nn
