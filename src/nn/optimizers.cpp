#include "blksprs/nn/optimizers.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "autograd/node.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/kernels/optimizer.hpp"
#include "core/kernels/reduction.hpp"
#include "nn/distinct.hpp"
#include "ops/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {

Optimizer::Optimizer(double learning_rate, int moment_count) : moment_count_(moment_count) {
  set_learning_rate(learning_rate);
}

void Optimizer::add_parameters(const std::vector<Tensor>& parameters, double weight_decay) {
  check_non_negative("Optimizer", "weight_decay", weight_decay);
  const NoGrad no_grad;
  DistinctTensors seen;
  for (const Entry& entry : entries_) seen.add(entry.parameter);
  for (size_t n = 0; n < parameters.size(); ++n) {
    check_floating("Optimizer", "every parameter", parameters[n]);
    check_writable("Optimizer", parameters[n]);
    if (parameters[n].requires_grad() && !is_leaf(parameters[n])) {
      fail("Optimizer", "expected leaves, but parameter {} is the result of an op", n);
    }
    if (!seen.add(parameters[n])) fail("Optimizer", "parameter {} was given twice", n);
  }
  for (const Tensor& parameter : parameters) entries_.push_back({parameter, weight_decay});
}

std::vector<Tensor> Optimizer::parameters() const {
  std::vector<Tensor> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) all.push_back(entry.parameter);
  return all;
}

void Optimizer::set_learning_rate(double rate) {
  check_non_negative("Optimizer", "learning_rate", rate);
  learning_rate_ = rate;
}

void Optimizer::zero_grad() {
  for (Entry& entry : entries_) entry.parameter.zero_grad();
}

void Optimizer::step() {
  const OpScope scope("Optimizer::step");
  const NoGrad no_grad;
  // Memory first, so that running out of it leaves no step half made.
  for (Entry& entry : entries_) {
    if (!entry.parameter.grad().defined()) continue;
    const Options options{compute_type(entry.parameter.dtype()), entry.parameter.device()};
    entry.moments.resize(moment_count_);
    for (Tensor& moment : entry.moments) {  // they follow a parameter that its module has moved
      moment = moment.defined() ? moment.to(options.device).to(options.dtype)
                                : Tensor::zeros(entry.parameter.shape(), options);
    }
  }
  for (Entry& entry : entries_) {
    if (!entry.parameter.grad().defined()) continue;
    ++entry.steps;
    scope.read(std::array{entry.parameter, entry.parameter.grad()});
    scope.read(entry.moments);
    update(entry, entry.parameter.grad());
    mark_changed(entry.parameter);
  }
}

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer(options.learning_rate, options.momentum > 0 ? 1 : 0), momentum_(options.momentum) {
  check_non_negative("SGD", "momentum", momentum_);
  add_parameters(parameters, options.weight_decay);
}

void SGD::update(Entry& entry, const Tensor& grad) {
  Tensor direction = grad.to(compute_type(grad.dtype()));
  if (entry.weight_decay > 0) direction = direction + entry.weight_decay * entry.parameter;
  if (momentum_ > 0) direction = (entry.moments[0] *= momentum_) += direction;
  entry.parameter -= learning_rate() * direction;
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options)
    : Optimizer(options.learning_rate, 2), options_(options) {
  for (const double beta : {options.beta1, options.beta2}) {
    if (std::isnan(beta) || beta < 0 || beta >= 1) {
      fail("AdamW", "expected betas in [0, 1), got {}", beta);
    }
  }
  check_non_negative("AdamW", "eps", options.eps);
  add_parameters(parameters, options.weight_decay);
}

void AdamW::update(Entry& entry, const Tensor& grad) {
  const auto correction = [&](double beta) { return 1 - std::pow(beta, entry.steps); };
  const AdamStep step{.beta1 = options_.beta1,
                      .beta2 = options_.beta2,
                      .eps = options_.eps,
                      .decay = 1 - learning_rate() * entry.weight_decay,
                      .step_size = learning_rate() / correction(options_.beta1),
                      .root_correction = std::sqrt(correction(options_.beta2))};
  const Tensor packed = contiguous_of(entry.parameter);
  backend(grad.device()).optimizer.adamw(packed, grad, entry.moments[0], entry.moments[1], step);
  if (!entry.parameter.is_contiguous()) copy_into(entry.parameter, packed);
}

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm) {
  const OpScope scope("clip_grad_norm");
  if (std::isnan(max_norm) || max_norm < 0) {
    fail("clip_grad_norm", "expected max_norm of 0 or more, got {}", max_norm);
  }
  const NoGrad no_grad;
  DistinctTensors seen;
  std::vector<Tensor> grads;
  std::vector<Tensor> squares;
  for (const Tensor& parameter : parameters) {
    check_defined("clip_grad_norm", "a parameter", parameter);
    if (!seen.add(parameter) || !parameter.grad().defined() || parameter.numel() == 0) continue;
    const Tensor grad = grads.emplace_back(parameter.grad());
    scope.read(grad);
    check_device("clip_grad_norm", "every gradient", grad, grads[0].device());
    const auto& kernels = backend(grad.device()).reduction;
    squares.push_back(
        kernels.reduce(ReduceOp::sum_of_squares, reshaped(grad, {1, grad.numel(), 1})));
  }
  if (grads.empty()) return Tensor::zeros({});
  Tensor norm = sqrt(sum(cat(squares)));
  const Tensor factor = minimum(max_norm / (norm + 1e-6), 1);
  for (Tensor& grad : grads) grad *= factor;
  return norm;
}

double CosineSchedule::operator()(int64_t step) const {
  if (step < 0 || warm_up_steps < 0 || total_steps < 0) {
    fail("CosineSchedule", "expected steps of 0 or more, got step {} of {} with {} to warm up",
         step, total_steps, warm_up_steps);
  }
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  if (step < warm_up_steps) return peak * ratio(step + 1, warm_up_steps);
  if (step >= total_steps) return floor;
  const double progress = ratio(step - warm_up_steps, total_steps - warm_up_steps);
  return floor + (peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace blksprs::nn
