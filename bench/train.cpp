#include <fmt/core.h>

#include "char_lm/gpt.hpp"
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int64_t kVocabulary = 65;
constexpr int kStepsInARow = 20;

std::string time_training(const std::string& name, int64_t batch, int64_t context, int64_t window) {
  const Device device = Device::cuda();
  char_lm::Gpt model(kVocabulary, {6, 6, 384, context, window});
  const Tensor tokens = (Tensor::rand({2, batch, context}) * kVocabulary).to(DType::i64);
  const auto loss_on = [&](const Tensor& ids) { return cross_entropy(model(ids[0]), ids[1]); };

  // The logits of a sequence's first tokens, against the CPU in f64.
  const Tensor prefix = tokens[0].slice(0, 0, 1).slice(1, 0, 256);
  model.to(DType::f64);
  const Tensor expected = model(prefix).detach();
  model.to(DType::f32);
  model.to(device);
  const Autocast precision(DType::bf16);
  verify_close(name, model(prefix.to(device)), expected, 2e-2);

  const Tensor ids = tokens.to(device);
  const std::vector<Tensor> parameters = model.parameters();
  nn::AdamW optimizer(parameters);
  const auto steps = [&] {
    for (int step = 0; step < kStepsInARow; ++step) {
      optimizer.zero_grad();
      loss_on(ids).backward();
      nn::clip_grad_norm(parameters, 1);
      optimizer.step();
    }
    synchronize(device);
  };
  empty_cache(device);
  reset_peak_memory(device);
  // By the wall clock, so that the host's cost counts.
  const double time = benchmark(steps, {.device = Device::cpu(), .warm_up = 1, .rounds = 5});
  return fmt::format(R"({{"case": "{}/ours", "step_ms": {:.4f}, "peak_mib": {}}})", name,
                     time / kStepsInARow, memory_stats(device).peak_reserved >> 20);
}

}  // namespace

std::vector<Workload> train_workloads() {
  return {
      {"train/short", [](const std::string& name) { return time_training(name, 64, 256, 0); }},
      {"train/long", [](const std::string& name) { return time_training(name, 2, 8192, 512); }}};
}

}  // namespace bench
