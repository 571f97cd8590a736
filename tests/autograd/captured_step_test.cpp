// A CapturedStep does what its function does, on either device.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

using Inputs = std::vector<Tensor>;
using Step = CapturedStep::Function;

/// The step itself, or a captured one.
Step maybe_captured(bool captured, Device device, const Step& step) {
  if (!captured) return step;
  return [shared = std::make_shared<CapturedStep>(step, device)](const Inputs& inputs) {
    return (*shared)(inputs);
  };
}

struct Model : nn::Module {
  nn::Embedding& tokens = add_module("tokens", nn::Embedding(50, 64));
  nn::TransformerBlock& first = add_module("first", nn::TransformerBlock(64, 2, {.dropout = 0.2}));
  nn::TransformerBlock& second = add_module(
      "second", nn::TransformerBlock(64, 2, {.dropout = 0.1, .rotary = RotaryOptions{}}));

  Tensor loss(const Tensor& ids, const Tensor& lengths) const {
    const Pattern pattern = Pattern::window(80, 30) & Pattern::padded(lengths, 80);
    const Tensor x = first(tokens(ids[0]), Pattern::causal(80));
    return cross_entropy(linear(checkpoint(std::cref(second), x, pattern), tokens.weight), ids[1]);
  }
};

Inputs random_batch(Device device) {
  return {(Tensor::rand({2, 3, 80}, device) * 50).to(DType::i64),
          (Tensor::rand({3}, device) * 40 + 40).to(DType::i64)};
}

/// Runs `train(captured)` both ways from one seed, and expects the same bits.
void check_same_both_ways(const std::function<Tensor(bool)>& train) {
  const Enabled deterministic(set_deterministic);
  manual_seed(3);
  const Numbers expected = numbers_of(train(false));
  const uint64_t offset = generator_state().offset;
  manual_seed(3);
  CHECK(numbers_of(train(true)) == expected);
  CHECK(generator_state().offset == offset);
  CHECK(std::ranges::all_of(expected, [](double x) { return std::isfinite(x); }));
}

template <class Optimizer, class Settings>
Tensor losses_of_training(bool captured, Device device, const Settings& settings) {
  Model model;
  model.to(device);
  Optimizer optimizer(model.parameters(), settings);
  const Autocast precision(device.is_cuda() ? DType::bf16 : DType::f32);
  const Step plain = [&](const Inputs& batch) {
    optimizer.zero_grad();
    const Tensor loss = model.loss(batch[0], batch[1]);
    loss.backward();
    const Tensor norm = nn::clip_grad_norm(model.parameters(), 1);
    optimizer.step();
    return stack({loss, norm}).detach();
  };
  const Step step = maybe_captured(captured, device, plain);
  Inputs found;
  for (int index = 0; index < 8; ++index) {
    optimizer.set_learning_rate(1e-2 / (1 + index));
    if (index == 4) manual_seed(9);
    found.push_back((index == 5 ? plain : step)(random_batch(device)));
    found.push_back(model.first.up.bias.grad().clone());
  }
  return cat(found);
}

}  // namespace

DEVICE_TEST("captured and plain steps give the same losses, with new data, rates and seeds") {
  check_same_both_ways([&](bool captured) {
    return losses_of_training<nn::AdamW>(captured, device, nn::AdamWOptions{});
  });
  check_same_both_ways([&](bool captured) {
    return losses_of_training<nn::SGD>(captured, device, nn::SGDOptions{.momentum = 0.9});
  });
}

DEVICE_TEST("gradients pass between captured steps and the code around them") {
  check_same_both_ways([&](bool captured) {
    nn::Linear layer(24, 8);
    layer.to(device);
    nn::AdamW optimizer(layer.parameters());
    const Step add = maybe_captured(captured, device, [&](const Inputs& x) {
      Tensor own = x[0].detach().set_requires_grad();
      mean(pow(layer(own), 2)).backward();
      return own.grad().flatten();
    });
    const Step update = maybe_captured(captured, device, [&](const Inputs&) {
      nn::clip_grad_norm(layer.parameters(), 0.5);
      optimizer.step();
      return Tensor();
    });
    Inputs found;
    for (int round = 0; round < 4; ++round) {
      if (round != 2) optimizer.zero_grad();
      if (round == 1) sum(layer.weight).backward();
      for (int part = 0; part < 3; ++part) found.push_back(add({Tensor::randn({5, 24}, device)}));
      update({});
      found.push_back(cat({layer.weight.grad(), layer.weight.detach()}).flatten());
    }
    return cat(found);
  });
}

DEVICE_TEST("sparse ops and fresh layouts can be captured") {
  const Layout layout = random_layout({96, 96}, 16, 0.5);
  check_same_both_ways([&](bool captured) {
    const Step step = maybe_captured(captured, device, [&](const Inputs& inputs) {
      const Tensor x = inputs[0].to(DType::bf16).set_requires_grad();
      const BlksprsTensor weights = softmax(matmul(x, x.transpose(0, 1), layout));
      const Layout chosen = Layout::top_k(Tensor::randn({6, 6}, device), 2, 16);
      const Tensor y = matmul(transpose(weights), x) + to_dense(weights, 1).slice(1, 0, 64) +
                       attention(x, x, x, chosen) + argmax(x, -1, true) +
                       Tensor::arange(64, device);
      return gradients(sum(y * y), {x})[0];
    });
    Inputs found;
    for (int call = 0; call < 4; ++call) found.push_back(step({Tensor::randn({96, 64}, device)}));
    return cat(found);
  });
}

DEVICE_TEST("a captured step takes inputs from the host, and sees changes in place") {
  Tensor factor = Tensor::ones({3}, device);
  Tensor total = Tensor::zeros({3}, device);
  int calls = 0;
  CapturedStep step(
      [&](const Inputs& x) {
        ++calls;
        return total += x[0] * factor;
      },
      device);
  Inputs results;
  for (const double value : {1, 2, 3, 4}) {
    factor.fill_(value);
    results.push_back(step({Tensor::from_vector({value, 0.0, 1.0}, {3})}));
  }
  check_close(cat(results), values({1, 0, 1, 5, 0, 3, 14, 0, 6, 30, 0, 10}));
  CHECK(calls == (device.is_cuda() ? 2 : 4));

  const Tensor stale = sum(total * Tensor::ones({3}, {.device = device, .requires_grad = true}));
  step({Tensor::ones({3})});
  CHECK_ERROR("changed in place", stale.backward());
}

DEVICE_TEST("a captured step refuses inputs unlike the first") {
  CHECK_ERROR("undefined", CapturedStep({}, device));
  CapturedStep step([](const Inputs& x) { return x[0] * 2; }, device);
  CHECK_ERROR("undefined", step({Tensor()}));
  CHECK_ERROR("cannot get a gradient", step({values({1}).set_requires_grad()}));
  for (int call = 0; call < 3; ++call) {
    check_close(step({values({1, 2})}), values({2, 4}));
    CHECK_ERROR("expected 1 inputs", step());
    CHECK_ERROR("input 0", step({values({1, 2, 3})}));
    CHECK_ERROR("input 0", step({integers({1, 2})}));
  }
}
