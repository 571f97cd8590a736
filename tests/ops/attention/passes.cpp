#include "ops/attention/passes.hpp"

namespace blksprs::testing {

Tensor exact_normal(const Shape& shape) {
  return (Tensor::randn(shape) * 32).to(DType::i32).to(DType::f64) / 32;
}

AttentionCall normal_call(const Shape& q, const Shape& kv, const Pattern& pattern) {
  return {exact_normal(q), exact_normal(kv), exact_normal(kv), exact_normal(q), pattern};
}

Passes run(const AttentionCall& call, Options options) {
  const auto leaf_of = [&](const Tensor& x, DType dtype) {
    return x.detach().to(dtype).to(options.device).set_requires_grad();
  };
  Passes leaves{{"dq", leaf_of(call.q, options.dtype)},
                {"dk", leaf_of(call.k, options.dtype)},
                {"dv", leaf_of(call.v, options.dtype)}};
  AttentionOptions all = call.options;
  if (call.bias.defined()) {
    const bool is_as_q = call.has_narrow_bias || options.dtype == DType::f64;
    all.bias = leaves["dbias"] = leaf_of(call.bias, is_as_q ? options.dtype : DType::f32);
  }
  set_generator_state({});
  const Tensor out = attention(leaves["dq"], leaves["dk"], leaves["dv"], call.pattern, all);
  out.backward(call.dout.to(options.dtype).to(options.device));
  Passes passes{{"out", out.detach()}};
  for (const auto& [name, x] : leaves) passes[name] = x.grad();
  for (auto& [name, x] : passes) x = x.to(Device::cpu()).to(DType::f64);
  return passes;
}

void on_every_path(const AttentionCall& call, Device device,
                   const std::function<void(const Passes&, DType)>& check,
                   const std::vector<DType>& types) {
  const bool is_plain = !call.bias.defined() && call.options.dropout == 0 && !call.options.soft_cap;
  for (const DType dtype : types) {
    INFO("q ", call.q.shape(), " and k ", call.k.shape(), " in ", dtype);
    std::vector<KernelChoice> kernels{{}};
    if (device.is_cuda() && element_size(dtype) == 2)
      kernels = is_plain ? kAttentionKernels : kScoreKernels;
    if (device.is_cuda() && call.q.size(-2) <= 16) kernels = {{}, {16, true}};
    on_kernels(kernels, [&] { check(run(call, {dtype, device}), dtype); });
  }
}

void check_near(const std::string& name, const Tensor& got, const Tensor& expected, DType dtype) {
  REQUIRE(got.shape() == expected.shape());
  const auto norm = [](const Tensor& x) { return std::sqrt(sum(x * x).item<double>()); };
  const double error = norm(got - expected);
  CHECK_MESSAGE(error <= tolerance_of(dtype) * norm(expected), name, " has ",
                sum(isnan(got)).item<int>(), " NaN among ", got.numel());
}

void check_near(const Passes& got, const Passes& expected, DType dtype) {
  for (const auto& [name, x] : expected) check_near(name, got.at(name), x, dtype);
}

}  // namespace blksprs::testing
