// A mixture of experts, and a layer that is rewired as it trains.
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

std::string time_experts(const std::string& name) {
  constexpr int64_t kTokens = 16384;
  constexpr int64_t kWidth = 2048;
  constexpr int64_t kHidden = 1024;
  constexpr int64_t kChosen = 8;
  const Options options{DType::bf16, Device::cuda(), true};
  const nn::Placement placement({options.device, options.dtype});
  const nn::MixtureOfExperts layer(kWidth, kHidden, {.experts = 64, .chosen = kChosen});
  const Tensor x = Tensor::randn({kTokens, kWidth}, options);
  const TopK best = topk(Tensor::randn({kTokens, 64}, options.device), kChosen);
  const nn::ExpertChoice choice{best.indices, softmax(best.values).set_requires_grad()};
  const auto forward = [&] { return layer(x, choice); };

  Tensor expected = Tensor::zeros({kWidth}, DType::f64);
  for (int64_t n = 0; n < kChosen; ++n) {
    const auto expert = choice.experts[-1][n].item<int64_t>();
    const auto halves =
        chunk(matmul(exact_copy(x[-1]), exact_copy(layer.gate_and_up[expert])), 2, 0);
    expected += exact_copy(choice.gates[-1][n]) *
                matmul(silu(halves[0]) * halves[1], exact_copy(layer.down[expert]));
  }
  verify_close(name, forward()[-1], expected, 2e-2);
  const Tensor dy = Tensor::randn(x.shape(), x.options());
  return Times{time_forward(forward), benchmark([&] {
                 gradients(forward(), {x, layer.gate_and_up, layer.down, choice.gates}, dy);
               }),
               6 * kTokens * kChosen * kWidth * kHidden}
      .as_json(name);
}

std::string time_rewiring(const std::string& name) {
  constexpr int64_t kSide = 8192;
  constexpr int kSteps = 100;
  const Device device = Device::cuda();
  const nn::Placement placement({device});
  nn::SparseLinear layer(RandomBlocks{kSide, 64}.layout({}), {.bias = false});
  nn::AdamW optimizer(layer.parameters());
  const Autocast precision(DType::bf16);
  const Tensor x = Tensor::randn({kSide, kSide}, {DType::bf16, device, true});
  const Tensor dy = Tensor::randn(x.shape(), x.options());
  verify_close(name, layer(x)[0], linear(exact_copy(x[0]), exact_copy(to_dense(layer.weight()))),
               2e-2);
  const auto line = [&](bool rewires) {
    const auto steps = [&] {
      for (int step = 0; step < kSteps; ++step) {
        const bool is_due = rewires && step == kSteps / 2;
        if (is_due) layer.watch_gradient();
        optimizer.zero_grad();
        layer(x.detach().set_requires_grad()).backward(dy);
        optimizer.step();
        if (is_due) layer.rewire(0.3, &optimizer);
      }
      synchronize(device);
    };
    const double time = benchmark(steps, {.device = Device::cpu(), .warm_up = 1, .rounds = 5});
    return line_of(Form::json, name, {{"step_ms", time / kSteps}}, rewires ? "ours" : "static");
  };
  const std::string fixed = line(false);
  return line(true) + '\n' + fixed;
}

}  // namespace

std::vector<Workload> sparse_weight_workloads() {
  return {{"moe/dropless", time_experts}, {"rewire/rigl", time_rewiring}};
}

}  // namespace bench
