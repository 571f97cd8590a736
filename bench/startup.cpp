// What a process's first call costs, with compiling or loading its kernels and tuning them.
#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

/// Only the first workload of a process finds no kernel loaded, so the counts are printed too.
Workload first_attention(const std::string& label, const Shape& shape,
                         AttentionOptions (*make_options)(const Tensor& x) = nullptr) {
  return {"startup/" + label, [=](const std::string& name) {
            const Tensor x = Tensor::randn(shape, {DType::bf16, Device::cuda(), true});
            const AttentionOptions options =
                make_options != nullptr ? make_options(x) : AttentionOptions();
            const auto call = [&] {
              attention(x, x, x, Pattern::causal(shape[2]), options).backward(x.detach());
              synchronize();
            };
            synchronize();
            const KernelCounts before = kernel_counts();
            const BenchmarkOptions once{.device = Device::cpu(), .warm_up = 0, .rounds = 1};
            const double first = benchmark(call, once);
            return line_of(Form::text, name,
                           {{"first_ms", first, 0},
                            {"second_ms", benchmark(call, once), 1},
                            whole("compiled", kernel_counts().compiled - before.compiled),
                            whole("cached", kernel_counts().cached - before.cached)});
          }};
}

AttentionOptions with_bias(const Tensor& x) {
  return {.bias = Tensor::randn({x.size(2), x.size(2)}, {x.dtype(), x.device(), true}),
          .dropout = 0.1};
}

AttentionOptions with_gate(const Tensor& x) {
  const Tensor gate = Tensor::randn({x.size(2)}, {DType::f32, x.device(), true});
  return {.score = [gate](const auto& p) {
    return p.score + lookup(gate, p.query) - lookup(gate, p.key);
  }};
}

}  // namespace

std::vector<Workload> startup_workloads() {
  return {first_attention("causal-d128", {2, 16, 4096, 128}),
          first_attention("causal-d64", {2, 16, 4096, 64}),
          first_attention("causal-d256", {2, 8, 4096, 256}),
          first_attention("bias-d128", {2, 16, 4096, 128}, with_bias),
          first_attention("score-d128", {2, 16, 4096, 128}, with_gate)};
}

}  // namespace bench
