#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("loss scaling saves gradients that f16 would lose") {
  const Tensor weight = Tensor::zeros({8, 8}, {.device = device, .requires_grad = true});
  nn::SGD optimizer({weight}, {.learning_rate = 0x1p30});
  const Autocast precision(DType::f16);
  const auto loss = [&] {
    return sum(linear(Tensor::ones({1, 8}, device), weight).to(DType::f32)) * 0x1p-30;
  };
  CHECK(max(gradients(loss(), {weight})[0]).item<double>() == 0);

  nn::LossScaler scaler;
  for (int part = 0; part < 2; ++part) scaler.scaled(loss()).backward();
  scaler.unscale(optimizer);
  CHECK(nn::clip_grad_norm({weight}, 1).item<double>() == 16 * 0x1p-30);
  scaler.step(optimizer);
  check_close(weight, Tensor::full({8, 8}, -2));
}

DEVICE_TEST("an overflow skips the step and halves the scale, which grows again") {
  const Tensor weight = Tensor::zeros({8, 8}, {.device = device, .requires_grad = true});
  const Tensor unused = Tensor::zeros({1}, {.device = device, .requires_grad = true});
  nn::SGD optimizer({unused, weight}, {.learning_rate = 1});
  nn::LossScaler scaler({.growth_interval = 2});
  const Autocast precision(DType::f16);
  Numbers scales;
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    scaler.scaled(sum(linear(Tensor::ones({1, 8}, device), weight))).backward();
    scaler.step(optimizer);
    scales.push_back(scaler.scale());
  }
  // f16 ends at 65,504.
  CHECK(scales == Numbers{32768, 32768, 65536, 32768, 32768});
  CHECK(scaler.skipped_steps() == 2);
  check_close(weight, Tensor::full({8, 8}, -3));
}

TEST_CASE("a loss of NaN skips every step, and leaves the scale at 1") {
  const Tensor x = values({1, 2}).set_requires_grad();
  nn::AdamW optimizer({x});
  nn::LossScaler scaler({.initial_scale = 2});
  for (int step = 0; step < 3; ++step) {
    scaler.scaled(x[1] * NAN).backward();
    scaler.step(optimizer);
  }
  CHECK(scaler.scale() == 1);
  CHECK(numbers_of(x) == Numbers{1, 2});
}

TEST_CASE("misuse of a LossScaler is an error") {
  CHECK_ERROR("initial_scale", nn::LossScaler({.initial_scale = 0}));
  CHECK_ERROR("initial_scale", nn::LossScaler({.initial_scale = NAN}));
  CHECK_ERROR("growth_interval", nn::LossScaler({.growth_interval = 0}));
  const Tensor x = values({1}).set_requires_grad();
  const Tensor half = Tensor::ones({1}, {.dtype = DType::f16, .requires_grad = true});
  nn::LossScaler scaler({.initial_scale = 4});
  scaler.scaled(x * half).backward();
  CHECK_ERROR("got f16", scaler.unscale(nn::SGD({x, half})));
  scaler.unscale(nn::SGD({x}));
  CHECK_ERROR("unscaled already", scaler.unscale(nn::SGD({x})));
  CHECK_ERROR("expected step after unscale", scaler.scaled(x));
  CHECK(x.grad().item<double>() == 1);
}
