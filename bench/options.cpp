// Attention with each of its options, and decoding.
#include <fmt/core.h>

#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int kBlock = 64;
constexpr int64_t kLength = 4096;
constexpr int64_t kKeptBlocks = 26;

/// q, k, v, and what else learns.
using Inputs = std::vector<Tensor>;
using Call = std::function<Tensor(const Inputs&)>;

struct Heads {
  int64_t batch;
  int64_t heads;
  int64_t kv_heads;
  int64_t queries;
  int64_t keys;
  int64_t size;
};

/// A workload at any extents.
struct Setup {
  Inputs inputs;
  Call call;
};
using SetupFor = std::function<Setup(const Heads&)>;

Tensor learned(const Shape& shape, DType dtype = DType::bf16) {
  return Tensor::randn(shape, {dtype, Device::cuda(), true});
}

Inputs qkv(const Heads& h) {
  return {learned({h.batch, h.heads, h.queries, h.size}),
          learned({h.batch, h.kv_heads, h.keys, h.size}),
          learned({h.batch, h.kv_heads, h.keys, h.size})};
}

Tensor causal(const Inputs& x, const AttentionOptions& options = {}) {
  return attention(x[0], x[1], x[2], Pattern::causal(x[0].size(2), x[1].size(2)), options);
}

Setup plain(const Heads& h) {
  return {qkv(h), [](const Inputs& x) { return causal(x); }};
}

Setup with_bias(const Heads& h) {
  const Layout layout =
      Layout::causal(Tensor::full({h.batch, h.heads}, h.keys, DType::i64), kBlock);
  Inputs inputs = qkv(h);
  inputs.push_back(learned({layout.block_count(), kBlock, kBlock}));
  return {inputs,
          [layout](const Inputs& x) { return causal(x, {.bias = BlksprsTensor(layout, x[3])}); }};
}

Setup with_shared_bias(const Heads& h) {
  Inputs inputs = qkv(h);
  inputs.push_back(learned({1, h.heads, h.queries, h.keys}, DType::f32));
  return {inputs, [](const Inputs& x) { return causal(x, {.bias = x[3]}); }};
}

Setup with_relative(const Heads& h) {
  constexpr int64_t kFarthest = 128;
  Inputs inputs = qkv(h);
  inputs.push_back(
      (learned({h.batch, h.heads, kFarthest + 1, h.size}).detach() / 8).set_requires_grad());
  const Tensor positions = Tensor::arange(h.keys, {DType::i32, Device::cuda()});
  return {inputs, [positions](const Inputs& x) {
            const Tensor at = positions.to(x[0].device());
            return causal(x, {.relative = RelativeEmbeddings{x[3], {{at, at, 0, kFarthest}}}});
          }};
}

Setup with_alibi(const Heads& h) {
  return {qkv(h), [slopes = alibi_slopes(h.heads, Device::cuda())](const Inputs& x) {
            return causal(x, {.alibi_slopes = slopes.to(x[0].device())});
          }};
}

SetupFor with(const AttentionOptions& options) {
  return [options](const Heads& h) -> Setup {
    return {qkv(h), [options](const Inputs& x) { return causal(x, options); }};
  };
}

Setup with_mask(const Heads& h) {
  const BlksprsTensor mask = to_sparse(Tensor::rand({h.queries, h.keys}, Device::cuda()) < 0.1,
                                       Layout::full({h.queries, h.keys}, kBlock));
  return {qkv(h),
          [mask](const Inputs& x) { return causal(x, {.masked_out = mask.to(x[0].device())}); }};
}

Setup with_fresh_segments(const Heads& h) {
  const Tensor ids = cumsum(Tensor::rand({h.batch, h.keys}, Device::cuda()) < 1e-3);
  return {qkv(h), [ids](const Inputs& x) {
            return attention(x[0], x[1], x[2],
                             Pattern::segments(ids) & Pattern::causal(ids.size(1)));
          }};
}

Tensor block_scores(const Heads& h) {
  return Tensor::randn({h.batch, h.heads, h.queries / kBlock, h.keys / kBlock}, Device::cuda());
}

Setup with_fresh_top_k(const Heads& h) {
  return {qkv(h), [scores = block_scores(h)](const Inputs& x) {
            return attention(x[0], x[1], x[2], Layout::top_k(scores, kKeptBlocks, kBlock));
          }};
}

Setup with_kept_top_k(const Heads& h) {
  return {qkv(h), [layout = Layout::top_k(block_scores(h), kKeptBlocks, kBlock)](const Inputs& x) {
            return attention(x[0], x[1], x[2], layout);
          }};
}

/// Checks one group of heads, over up to 2,048 positions, against the CPU.
void verify(const std::string& name, const SetupFor& setup_for, const Heads& h) {
  const int64_t keys = h.queries == h.keys ? 2048 : h.keys;
  const Setup setup =
      setup_for({1, h.heads / h.kv_heads, 1, std::min(h.queries, keys), keys, h.size});
  const auto f = [&](const auto&... x) { return setup.call({x...}); };
  const Inputs& x = setup.inputs;
  const CheckReport report = x.size() == 3 ? check_against_reference(f, x[0], x[1], x[2])
                                           : check_against_reference(f, x[0], x[1], x[2], x[3]);
  if (!report.ok) throw Error(name + ": " + report.message);
}

enum Form { kJson, kText };

Workload workload(const std::string& title, Form form, const SetupFor& setup_for, const Heads& h) {
  return {title, [=](const std::string& name) {
            verify(name, setup_for, h);
            const Setup setup = setup_for(h);
            const double forward = benchmark([&] {
              const NoGrad no_grad;
              setup.call(setup.inputs);
            });
            if (h.queries < h.keys) {
              return form == kJson
                         ? fmt::format(R"({{"case": "{}/ours", "fwd_ms": {:.4f}}})", name, forward)
                         : fmt::format("{} fwd_ms={:.4f}", name, forward);
            }
            const Tensor dout = learned(setup.inputs[0].shape()).detach();
            const double both =
                benchmark([&] { gradients(setup.call(setup.inputs), setup.inputs, dout); });
            return form == kJson
                       ? fmt::format(
                             R"({{"case": "{}/ours", "fwd_ms": {:.4f}, "fwd_bwd_ms": {:.4f}}})",
                             name, forward, both)
                       : fmt::format("{} fwd_ms={:.4f} fwd_bwd_ms={:.4f}", name, forward, both);
          }};
}

}  // namespace

std::vector<Workload> option_workloads() {
  const Heads narrow{2, 16, 16, kLength, kLength, 64};
  const Heads wide{2, 16, 16, kLength, kLength, 128};
  const Heads sparse{1, 16, 16, 16384, 16384, 128};
  return {workload("options/bias", kJson, with_bias, narrow),
          workload("options/relative", kJson, with_relative, narrow),
          workload("options/grouped", kJson, plain, {2, 32, 8, kLength, kLength, 128}),
          workload("options/top-k", kJson, with_fresh_top_k, sparse),
          workload("options/decode", kJson, plain, {1, 32, 8, 1, 32768, 128}),
          workload("costs/plain", kText, plain, narrow),
          workload("costs/masked-out", kText, with_mask, narrow),
          workload("costs/fresh-segments", kText, with_fresh_segments, narrow),
          workload("costs/alibi", kText, with_alibi, narrow),
          workload("costs/soft-cap", kText, with({.soft_cap = 30}), narrow),
          workload("costs/dropout", kText, with({.dropout = 0.1}), narrow),
          workload("costs/shared-f32-bias", kText, with_shared_bias, narrow),
          workload("costs/plain-d128", kText, plain, wide),
          workload("costs/bias-d128", kText, with_bias, wide),
          workload("costs/dropout-d128", kText, with({.dropout = 0.1}), wide),
          workload("costs/kept-top-k", kText, with_kept_top_k, sparse),
          workload("costs/decode-ungrouped", kText, plain, {1, 32, 32, 1, 32768, 128}),
          workload("costs/decode-batch", kText, plain, {24, 32, 8, 4, 5000, 64})};
}

}  // namespace bench
