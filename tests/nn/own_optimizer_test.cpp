#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// AdamW as a user would write it.
class OwnAdam : public nn::Optimizer {
 public:
  explicit OwnAdam(const std::vector<Tensor>& parameters) : Optimizer(1e-3, 2, Capturable::yes) {
    add_parameters(parameters, 0.01);
  }

 private:
  void update(const std::vector<Entry*>& entries) override {
    for (Entry* entry : entries) {
      const auto rule = [&](auto weight, auto grad, auto last_m, auto last_v, auto rate,
                            auto step) {
        const auto m = 0.9 * last_m + 0.1 * grad;
        const auto v = 0.999 * last_v + 0.001 * grad * grad;
        const auto direction = m / (1 - pow(0.9, step)) / (sqrt(v / (1 - pow(0.999, step))) + 1e-8);
        return std::tuple(weight * (1 - rate * entry->weight_decay) - rate * direction, m, v);
      };
      const auto [weights, m, v] =
          fuse(rule, entry->weights, entry->parameter.grad(), entry->moments[0], entry->moments[1],
               entry->rate, entry->step);
      entry->weights.copy_(weights);
      entry->moments[0].copy_(m);
      entry->moments[1].copy_(v);
    }
  }
};

/// A layer's weight and its count of steps after eight scaled steps at changing rates, of which the
/// first, the fourth and the fifth overflow.
template <class Optimizer>
Tensor trained(Device device, bool is_captured) {
  manual_seed(1);
  nn::Linear layer(4, 6, {.bias = false});
  layer.to(device);
  Optimizer optimizer(layer.parameters());
  nn::LossScaler scaler({.initial_scale = 64, .growth_interval = 2});
  CapturedStep::Function step = [&](const std::vector<Tensor>& inputs) {
    optimizer.zero_grad();
    scaler.scaled(sum(tanh(layer(inputs[0])) * inputs[1])).backward();
    scaler.step(optimizer);
    return Tensor();
  };
  CapturedStep captured(step, device);
  for (int n = 0; n < 8; ++n) {
    optimizer.set_learning_rate(0.01 * (n + 1));
    const std::vector inputs{Tensor::randn({5, 4}).to(device),
                             Tensor::full({}, n == 0 || n == 3 || n == 4 ? INFINITY : 1, device)};
    is_captured ? captured(inputs) : step(inputs);
  }
  CHECK(scaler.skipped_steps() == 3);
  CHECK(scaler.scale() == 32);
  Archive archive;
  optimizer.save_to(archive, layer);
  CHECK(archive.tensors.at("optimizer.weight.steps").item<int>() == 5);
  return layer.weight.detach();
}

}  // namespace

DEVICE_TEST("a user's optimiser and a LossScaler replay as they run") {
  const Tensor expected = trained<nn::AdamW>(device, false);
  check_close(trained<nn::AdamW>(device, true), expected, 1e-6);
  check_close(trained<OwnAdam>(device, false), expected, 2e-5);
  check_close(trained<OwnAdam>(device, true), expected, 2e-5);
  check_close(trained<nn::SGD>(device, true), trained<nn::SGD>(device, false), 1e-6);
  check_close(trained<nn::Muon>(device, true), trained<nn::Muon>(device, false), 1e-6);
}

DEVICE_TEST("a user's optimiser keeps what a half-precision parameter would lose") {
  Tensor weight = Tensor::ones({2}, {DType::bf16, device, true});
  OwnAdam optimizer({weight});
  for (int step = 0; step < 100; ++step) {
    weight.set_grad(Tensor::ones({2}));
    optimizer.step();
  }
  check_close(weight, values({0.9, 0.9}), 0x1p-8);
}

DEVICE_TEST("Muon moves a matrix by about the rate in each singular direction") {
  Tensor weight = Tensor::zeros({8, 2}, {DType::f64, device, true});
  nn::Muon optimizer({weight}, {.learning_rate = 0.5});
  weight.set_grad(pad(values({3, 0, 0, -0.4}, {2, 2}), {0, 0, 0, 6}));
  optimizer.step();
  const auto iterated = [](double x) {
    for (int n = 0; n < 5; ++n) x *= 3.4445 + x * x * (-4.775 + 2.0315 * x * x);
    return x;
  };
  const double norm = std::hypot(3, 0.4);
  // The aspect of 4 doubles the rate.
  check_close(weight,
              pad(values({-iterated(3 / norm), 0, 0, iterated(0.4 / norm)}, {2, 2}), {0, 0, 0, 6}),
              1e-10);
  CHECK_ERROR("expected matrices", nn::Muon({leaf({1})}));
}
