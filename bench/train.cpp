#include "char_lm/gpt.hpp"
#include "llama.hpp"
#include "own_llama.hpp"
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

/// Captured on CUDA. `loss_on` takes the ids.
std::string time_steps(const std::string& name, const nn::Module& model, const Tensor& ids,
                       const std::function<Tensor(const Tensor&)>& loss_on, int steps_in_a_row) {
  const Device device = ids.device();
  const std::vector<Tensor> parameters = model.parameters();
  nn::AdamW optimizer(parameters);
  const auto step = [&](const std::vector<Tensor>& inputs) {
    optimizer.zero_grad();
    Tensor loss = loss_on(inputs[0]);
    loss.backward();
    nn::clip_grad_norm(parameters, 1);
    optimizer.step();
    return loss;
  };
  const auto milliseconds = [&](auto&& call) {
    const auto steps = [&] {
      for (int count = 0; count < steps_in_a_row; ++count) call({ids});
      synchronize(device);
    };
    // By the wall clock, so that the host's cost counts.
    return benchmark(steps, {.device = Device::cpu(), .warm_up = 1, .rounds = 5}) / steps_in_a_row;
  };
  empty_cache(device);
  reset_peak_memory(device);
  const double uncaptured = milliseconds(step);
  const double time = device.is_cuda() ? milliseconds(CapturedStep(step, device)) : uncaptured;
  return line_of(Form::json, name,
                 {{"step_ms", time},
                  {"uncaptured_ms", uncaptured},
                  whole("peak_mib", memory_stats(device).peak_reserved >> 20)});
}

/// The inputs, and the targets.
Tensor random_ids(int64_t vocabulary, int64_t batch, int64_t length) {
  return (Tensor::rand({2, batch, length}) * vocabulary).to(DType::i64);
}

/// As blksprs-char-lm trains: under bf16 autocast on CUDA, and in f32 on the CPU.
std::string time_training(const std::string& name, Device device, int64_t batch,
                          const char_lm::GptShape& shape) {
  constexpr int64_t kVocabulary = 65;
  char_lm::Gpt model(kVocabulary, shape);
  const Tensor tokens = random_ids(kVocabulary, batch, shape.context);

  // The logits of a sequence's first tokens, against the CPU in f64.
  const Tensor prefix = tokens[0].slice(0, 0, 1).slice(1, 0, 256);
  model.to(DType::f64);
  const Tensor expected = model(prefix).detach();
  model.to(DType::f32);
  model.to(device);
  const Autocast precision(device.is_cuda() ? DType::bf16 : DType::f32);
  verify_close(name, model(prefix.to(device)), expected, device.is_cuda() ? 2e-2 : 2e-5);
  return time_steps(
      name, model, tokens.to(device),
      [&](const Tensor& ids) { return cross_entropy(model(ids[0]), ids[1]); }, 20);
}

std::string time_own_llama(const std::string& name) {
  OwnLlama model(30);
  const auto loss_on = [&](const Tensor& ids) { return model.loss(ids[0], ids[1]); };
  const Tensor tokens = random_ids(OwnLlama::kVocabulary, 8, 2048);
  const Tensor prefix = tokens.slice(1, 0, 1).slice(2, 0, 16);
  const Tensor expected = exact_copy(loss_on(prefix));
  model.to(Device::cuda());
  const Autocast precision(DType::bf16);
  verify_close(name, loss_on(prefix.to(Device::cuda())), expected, 2e-2);
  return time_steps(name, model, tokens.to(Device::cuda()), loss_on, 4);
}

std::string time_llama_1b(const std::string& name) {
  const std::unique_ptr<lm::Model> model = random_model(llama_1b(), Device::cuda(), DType::f32);
  const Tensor ids = random_ids(model->config().vocabulary, 8, 2049)[0].to(Device::cuda());
  const Tensor prefix = ids.slice(0, 0, 1).slice(1, 0, 64);
  const Tensor expected = exact_copy(model->states(prefix));
  const Autocast precision(DType::bf16);
  verify_close(name, model->states(prefix), expected, 2e-2);
  return time_steps(
      name, *model, ids, [&](const Tensor& batch) { return model->loss(batch); }, 1);
}

Workload training(const std::string& title, Device device, int64_t batch,
                  const char_lm::GptShape& shape) {
  return {title, [=](const std::string& name) { return time_training(name, device, batch, shape); },
          device.is_cuda() ? Needs::gpu : Needs::cpu};
}

}  // namespace

std::vector<Workload> train_workloads() {
  return {training("train/short", Device::cuda(), 64, {6, 6, 384, 256}),
          training("train/long", Device::cuda(), 2, {6, 6, 384, 8192, 512}),
          {"train/own-llama", time_own_llama},
          {"train/llama-1b", time_llama_1b},
          training("cpu/train", Device::cpu(), 12, {})};
}

}  // namespace bench
