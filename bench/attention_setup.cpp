#include "attention_setup.hpp"

namespace bench {

using namespace blksprs;

namespace {

/// Checks one group of heads, over up to 2,048 positions, against the CPU.
void verify(const std::string& name, const SetupFor& setup_for, const Extents& extents) {
  const int64_t keys = extents.queries == extents.keys ? 2048 : extents.keys;
  const Setup setup = setup_for({1, extents.heads / extents.kv_heads, 1,
                                 std::min(extents.queries, keys), keys, extents.head_size});
  const auto f = [&](const auto&... x) { return setup.call({x...}); };
  const Inputs& x = setup.inputs;
  const CheckReport report = x.size() == 3 ? check_against_reference(f, x[0], x[1], x[2])
                                           : check_against_reference(f, x[0], x[1], x[2], x[3]);
  if (!report.ok) throw Error(name + ": " + report.message);
}

}  // namespace

Tensor learned(const Shape& shape, DType dtype) {
  return Tensor::randn(shape, {dtype, Device::cuda(), true});
}

Inputs qkv(const Extents& extents) {
  return {learned({extents.batch, extents.heads, extents.queries, extents.head_size}),
          learned({extents.batch, extents.kv_heads, extents.keys, extents.head_size}),
          learned({extents.batch, extents.kv_heads, extents.keys, extents.head_size})};
}

Tensor causal(const Inputs& x, const AttentionOptions& options) {
  return attention(x[0], x[1], x[2], Pattern::causal(x[0].size(2), x[1].size(2)), options);
}

std::vector<Figure> measure(const std::string& name, const SetupFor& setup_for,
                            const Extents& extents) {
  verify(name, setup_for, extents);
  const Setup setup = setup_for(extents);
  const Figure forward{"fwd_ms", time_forward([&] { setup.call(setup.inputs); })};
  const bool is_decoding = extents.queries < extents.keys;
  if (is_decoding) return {forward};
  const Tensor dout = learned(setup.inputs[0].shape()).detach();
  return {
      forward,
      {"fwd_bwd_ms", benchmark([&] { gradients(setup.call(setup.inputs), setup.inputs, dout); })}};
}

}  // namespace bench
