#include "blksprs/nn/optimizers.hpp"

#include <array>
#include <cmath>
#include <map>

#include "autograd/anomaly.hpp"
#include "autograd/node.hpp"
#include "core/kernels/dense/optimizer.hpp"
#include "core/runtime/replay_setup.hpp"
#include "nn/distinct.hpp"
#include "nn/optimizer_state.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {

namespace {

/// Calls `run(kernels, updates)` for each device, with `rates_of(entry, learning rate)`. In a
/// captured step, the entries and the rate are read before each replay.
template <class Kept, class Entry, class RatesOf, class Run>
void update_all(const std::vector<Entry*>& due, const double& learning_rate, RatesOf rates_of,
                Run run) {
  const auto rates = varying<Rates>(due.size(), [due, rates_of, &learning_rate](size_t n) {
    return rates_of(*due[n], learning_rate);
  });
  std::map<int, std::vector<Update>> by_device;
  std::vector<std::pair<Tensor, Tensor>> packed_copies;
  for (size_t n = 0; n < due.size(); ++n) {
    const Tensor& parameter = due[n]->parameter;
    const Tensor packed = contiguous_of(parameter);
    if (!parameter.is_contiguous()) packed_copies.emplace_back(parameter, packed);
    const auto moment = [&](size_t which) {
      return which < due[n]->moments.size() ? due[n]->moments[which] : Tensor();
    };
    by_device[parameter.device().index()].push_back(
        {packed, contiguous_of(parameter.grad()), moment(0), moment(1),
         static_cast<const Kept*>(due[n])->unrounded, rates[n]});
  }
  for (const auto& [index, updates] : by_device)
    run(backend(updates[0].parameter.device()).optimizer, updates);
  for (const auto& [parameter, packed] : packed_copies) copy_into(parameter, packed);
}

/// Makes `kept` zeros at first, and later follows a parameter that its module has moved.
void keep_beside(const Tensor& parameter, Tensor& kept) {
  const Options options{compute_type(parameter.dtype()), parameter.device()};
  if (kept.defined() && kept.shape() != parameter.shape()) {
    fail("Optimizer::step",
         "a parameter of shape {} now has {}; give the optimiser to whatever changes it, or load "
         "its state too",
         kept.shape(), parameter.shape());
  }
  if (kept.defined() && kept.dtype() == options.dtype && kept.device() == options.device) return;
  refuse_any_capture(options.device, "Optimizer::step",
                     "a parameter is new since the step's first call");
  kept = kept.defined() ? kept.to(options.device).to(options.dtype)
                        : Tensor::zeros(parameter.shape(), options);
}

}  // namespace

Optimizer::Optimizer(double learning_rate, int moment_count, Capturable capturable)
    : state_(std::make_shared<State>(State{moment_count, capturable == Capturable::yes})) {
  state_->counts_steps = state_->is_capturable;
  set_learning_rate(learning_rate);
}

Optimizer::State& Optimizer::state() const {
  if (!state_) fail("Optimizer", "this optimiser has been moved from");
  return *state_;
}

void Optimizer::add_parameters(const std::vector<Tensor>& parameters, double weight_decay) {
  check_non_negative("Optimizer", "weight_decay", weight_decay);
  const NoGrad no_grad;
  DistinctTensors seen;
  for (size_t n = 0; n < parameters.size(); ++n) {
    check_floating("Optimizer", "every parameter", parameters[n]);
    check_writable("Optimizer", parameters[n]);
    if (parameters[n].requires_grad() && !is_leaf(parameters[n])) {
      fail("Optimizer", "expected leaves, but parameter {} is the result of an op", n);
    }
    if (state().parameters.has(parameters[n]) || !seen.add(parameters[n]))
      fail("Optimizer", "parameter {} was given twice", n);
  }
  for (const Tensor& parameter : parameters) {
    state().entries.push_back({{parameter, weight_decay}});
    state().parameters.add(parameter);
  }
}

std::vector<Tensor> Optimizer::parameters() const {
  std::vector<Tensor> all;
  all.reserve(state().entries.size());
  for (const Entry& entry : state().entries) all.push_back(entry.parameter);
  return all;
}

double Optimizer::learning_rate() const {
  if (state().is_updating)
    refuse_capture("learning_rate", "replays would keep this rate; use the entry's `rate`");
  return state().learning_rate;
}

void Optimizer::set_learning_rate(double rate) {
  check_non_negative("Optimizer", "learning_rate", rate);
  refuse_capture("set_learning_rate", "replays would keep this rate; set it before each call");
  state().learning_rate = rate;
}

void Optimizer::move_state(const Tensor& parameter,
                           const std::function<Tensor(const Tensor&)>& move) {
  constexpr auto kOp = "Optimizer::move_state";
  refuse_capture(kOp, "replays would keep the old state");
  check_defined(kOp, "parameter", parameter);
  const auto entry = std::ranges::find_if(state().entries, [&](const Entry& own) {
    return &impl_of(own.parameter) == &impl_of(parameter);
  });
  if (entry == state().entries.end()) fail(kOp, "this optimiser does not have the parameter");
  const NoGrad no_grad;
  const auto moved = [&](const Tensor& kept) {
    return kept.defined() ? move(kept).contiguous() : kept;
  };
  std::vector<Tensor> moments = entry->moments;
  for (Tensor& moment : moments) moment = moved(moment);
  entry->unrounded = moved(entry->unrounded);
  entry->moments = std::move(moments);
}

void Optimizer::zero_grad() {
  for (Entry& entry : state().entries) entry.parameter.zero_grad();
}

/// Makes their moments first, so that running out of memory leaves no step half made.
std::vector<Optimizer::Entry*> Optimizer::entries_with_gradients() {
  std::vector<Entry*> found;
  for (State::Kept& entry : state().entries) {
    if (!entry.parameter.grad().defined()) continue;
    const Device device = entry.parameter.device();
    const bool is_new_device = found.empty() || found.back()->parameter.device() != device;
    if (is_new_device && state().counts_steps && backend(device).runtime.caller_captures(device))
      fail_capture("Optimizer::step", "your graph would not count its steps; use a CapturedStep");
    entry.moments.resize(state().moment_count);
    for (Tensor& moment : entry.moments) keep_beside(entry.parameter, moment);
    if (state().is_capturable && is_half(entry.parameter.dtype())) {
      keep_beside(entry.parameter, entry.unrounded);
    } else {
      entry.unrounded = {};
    }
    found.push_back(&entry);
  }
  return found;
}

/// A replay would update the parameters that learned when it was captured, and no others.
void Optimizer::watch_parameters() const {
  const auto learning = [state = state_] {
    std::vector<std::shared_ptr<Node>> leaves;
    for (const Entry& entry : state->entries) leaves.push_back(edge_of(entry.parameter).node);
    return leaves;
  };
  ReplaySetup::current()->require([learning, captured = learning()] {
    if (learning() != captured)
      fail("CapturedStep", "a parameter has been added, moved, frozen or thawed since the capture");
  });
}

void Optimizer::State::settle_skips() {
  if (skipping.empty()) return;
  const auto count = static_cast<int64_t>(skipped.item<double>());
  for (Entry* entry : std::exchange(skipping, {})) entry->steps -= count;
  fill(skipped, 0);
}

void Optimizer::step() { step_unless({}); }

/// `skips` is a boolean scalar, or undefined. Outside a captured step, the host reads it.
void Optimizer::step_unless(const Tensor& skips) {
  const OpScope scope("Optimizer::step");
  const NoGrad no_grad;
  if (!state().is_capturable)
    refuse_capture("Optimizer::step", "this optimiser was not made with Capturable::yes");
  const bool may_skip = skips.defined() && ReplaySetup::current() != nullptr;
  if (skips.defined() && !may_skip && skips.device().is_cuda() && state().is_capturable) {
    // A capture may follow, and cannot make this memory.
    state().settle_skips();
    keep_beside(allocate({}, DType::f64, skips.device()), state().skipped);
    entries_with_gradients();
  }
  if (skips.defined() && !may_skip && skips.item<bool>()) return;
  if (ReplaySetup::current() != nullptr) watch_parameters();
  const std::vector<Entry*> due = entries_with_gradients();
  for (const Entry* entry : due) {
    scope.read(std::array{entry->parameter, entry->parameter.grad()});
    scope.read(entry->moments);
    scope.read(static_cast<const State::Kept*>(entry)->unrounded);
  }
  in_each_step([due, may_skip, state = state_] {
    if (!may_skip || state->skipping != due) state->settle_skips();
    if (may_skip) state->skipping = due;
    for (Entry* entry : due) ++entry->steps;
  });
  if (may_skip && !state().skipped.defined())
    fail_capture("LossScaler::step", "the step's first call did not make it");
  state().skips = may_skip ? skips : Tensor();
  state().is_capturable && !state().is_built_in ? update_on_tensors(due) : update(due);
  if (may_skip)
    apply(ElementOp::add, DType::f64, state().skipped,
          {state().skipped, std::exchange(state().skips, {})});
  for (const Entry* entry : due) mark_changed(entry->parameter);
  for (const Entry* entry : due)
    check_result_for_nan(entry->parameter, std::array{entry->parameter.grad()});
}

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer(options.learning_rate, options.momentum > 0 ? 1 : 0, Capturable::yes),
      momentum_(options.momentum) {
  check_non_negative("SGD", "momentum", momentum_);
  add_parameters(parameters, options.weight_decay);
  state().is_built_in = true;
  state().counts_steps = false;
}

void SGD::update(const std::vector<Entry*>& entries) {
  update_all<State::Kept>(
      entries, state().learning_rate,
      [](const Entry& entry, double rate) {
        return Rates{rate, entry.weight_decay};
      },
      [&](const OptimizerKernels& kernels, const auto& all) {
        kernels.sgd(all, momentum_, state().for_kernels());
      });
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options)
    : Optimizer(options.learning_rate, 2, Capturable::yes), options_(options) {
  for (const double beta : {options.beta1, options.beta2}) {
    if (std::isnan(beta) || beta < 0 || beta >= 1) {
      fail("AdamW", "expected betas in [0, 1), got {}", beta);
    }
  }
  check_non_negative("AdamW", "eps", options.eps);
  add_parameters(parameters, options.weight_decay);
  state().is_built_in = true;
}

void AdamW::update(const std::vector<Entry*>& entries) {
  const AdamConstants adam{options_.beta1, options_.beta2, options_.eps};
  const auto rates_of = [adam](const Entry& entry, double rate) {
    const auto correction = [&](double beta) { return 1 - std::pow(beta, entry.steps); };
    return Rates{.step_size = rate / correction(adam.beta1),
                 .decay = 1 - rate * entry.weight_decay,
                 .root_correction = std::sqrt(correction(adam.beta2)),
                 .steps = static_cast<double>(entry.steps)};
  };
  update_all<State::Kept>(entries, state().learning_rate, rates_of,
                          [&](const OptimizerKernels& kernels, const auto& all) {
                            kernels.adamw(all, adam, state().for_kernels());
                          });
}

}  // namespace blksprs::nn
