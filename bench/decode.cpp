// One token of each sequence, by the wall clock: pages, replay, sampling and reading the tokens.
#include "llama.hpp"
#include "lm/generator.hpp"
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int64_t kAtOnce = lm::Generator::kStepsAtOnce;
const BenchmarkOptions kWallClock{.device = Device::cpu(), .warm_up = 2, .rounds = 9};

std::vector<int32_t> random_prompt(const lm::Model& model, int64_t length) {
  return (Tensor::rand({length}) * model.config().vocabulary).to_vector<int32_t>();
}

/// A step through pages against the whole sequence at once.
void verify_step(const std::string& name, const lm::Model& model) {
  constexpr int64_t kLength = 100;
  const Tensor ids = model.batch_of(random_prompt(model, kLength));
  const lm::Config& config = model.config();
  nn::PagedCache cache({.layers = config.layers,
                        .kv_heads = *config.block.attention.kv_heads,
                        .longest = kLength,
                        .dtype = model.options().dtype,
                        .device = ids.device()});
  cache.join();
  const auto read = [&](int64_t begin, int64_t end) {
    cache.extend(end - begin);
    return model.states(
        ids.slice(1, begin, end), [&](int64_t n) { return cache.pages(n); }, kLength);
  };
  read(0, kLength - 1);
  verify_close(name, read(kLength - 1, kLength)[0][0], exact_copy(model.states(ids)[0][-1]), 4e-2);
}

std::string time_decoding(const std::string& name, int64_t sequences, int64_t shortest,
                          int64_t longest) {
  const NoGrad no_grad;
  const std::unique_ptr<lm::Model> model = random_model(llama_1b(), Device::cuda(), DType::bf16);
  verify_step(name, *model);
  lm::Generator generator(*model, {.sampling = {0.8, 50, 0.9}}, sequences,
                          longest + kAtOnce * (kWallClock.warm_up + kWallClock.rounds));
  int64_t tokens = 0;
  for (int64_t n = 0; n < sequences; ++n) {
    const int64_t length = shortest + (longest - shortest) * (n * 37 % sequences) /
                                          std::max<int64_t>(sequences - 1, 1);
    generator.join(random_prompt(*model, length));
    tokens += length;
  }
  const double time = benchmark([&] { generator.take_steps(kAtOnce); }, kWallClock) / kAtOnce;
  constexpr int64_t kNumbersOfToken = int64_t{16} * 8 * 64 * 2;
  return line_of(Form::json, name,
                 {{"step_ms", time},
                  whole("bytes", 2 * (model->parameter_count() + tokens * kNumbersOfToken))});
}

Workload on_the_cpu(const std::string& title, DType dtype) {
  const auto run = [dtype](const std::string& name) {
    const NoGrad no_grad;
    const std::unique_ptr<lm::Model> model = random_model(smollm2_135m(), Device::cpu(), dtype);
    verify_step(name, *model);
    lm::Generator generator(*model, {}, 1, 1024);
    generator.join(random_prompt(*model, 128));
    return line_of(
        Form::json, name,
        {{"fwd_ms", benchmark([&] { generator.take_steps(kAtOnce); }, kWallClock) / kAtOnce}});
  };
  return {title, run, Needs::cpu};
}

}  // namespace

std::vector<Workload> decode_workloads() {
  return {
      {"decode/one", [](const std::string& name) { return time_decoding(name, 1, 1024, 1024); }},
      {"decode/ragged", [](const std::string& name) { return time_decoding(name, 64, 100, 8000); }},
      on_the_cpu("cpu/decode-f32", DType::f32),
      on_the_cpu("cpu/decode-bf16", DType::bf16)};
}

}  // namespace bench
