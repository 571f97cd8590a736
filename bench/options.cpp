// Attention with each of its options, in other sizes and types, and decoding.
#include "attention_setup.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

constexpr int kBlock = 64;
constexpr int64_t kLength = 4096;
constexpr int64_t kKeptBlocks = 26;

Setup plain(const Extents& extents) {
  return {qkv(extents), [](const Inputs& x) { return causal(x); }};
}

Setup with_bias(const Extents& extents) {
  const Layout layout = Layout::causal(
      Tensor::full({extents.batch, extents.heads}, extents.keys, DType::i64), kBlock);
  Inputs inputs = qkv(extents);
  inputs.push_back(learned({layout.block_count(), kBlock, kBlock}));
  return {inputs,
          [layout](const Inputs& x) { return causal(x, {.bias = BlksprsTensor(layout, x[3])}); }};
}

Setup with_shared_bias(const Extents& extents) {
  Inputs inputs = qkv(extents);
  inputs.push_back(learned({1, extents.heads, extents.queries, extents.keys}, DType::f32));
  return {inputs, [](const Inputs& x) { return causal(x, {.bias = x[3]}); }};
}

Setup with_relative(const Extents& extents) {
  constexpr int64_t kFarthest = 128;
  Inputs inputs = qkv(extents);
  inputs.push_back(
      (learned({extents.batch, extents.heads, kFarthest + 1, extents.head_size}).detach() / 8)
          .set_requires_grad());
  const Tensor positions = Tensor::arange(extents.keys, {DType::i32, Device::cuda()});
  return {inputs, [positions](const Inputs& x) {
            const Tensor at = positions.to(x[0].device());
            return causal(x, {.relative = RelativeEmbeddings{x[3], {{at, at, 0, kFarthest}}}});
          }};
}

Setup with_alibi(const Extents& extents) {
  return {qkv(extents), [slopes = alibi_slopes(extents.heads, Device::cuda())](const Inputs& x) {
            return causal(x, {.alibi_slopes = slopes.to(x[0].device())});
          }};
}

SetupFor with_options(const AttentionOptions& options) {
  return [options](const Extents& extents) -> Setup {
    return {qkv(extents), [options](const Inputs& x) { return causal(x, options); }};
  };
}

Setup with_mask(const Extents& extents) {
  const BlksprsTensor mask =
      to_sparse(Tensor::rand({extents.queries, extents.keys}, Device::cuda()) < 0.1,
                Layout::full({extents.queries, extents.keys}, kBlock));
  return {qkv(extents),
          [mask](const Inputs& x) { return causal(x, {.masked_out = mask.to(x[0].device())}); }};
}

Setup with_fresh_segments(const Extents& extents) {
  const Tensor ids = cumsum(Tensor::rand({extents.batch, extents.keys}, Device::cuda()) < 1e-3);
  return {qkv(extents), [ids](const Inputs& x) {
            return attention(x[0], x[1], x[2],
                             Pattern::segments(ids) & Pattern::causal(ids.size(1)));
          }};
}

Tensor block_scores(const Extents& extents) {
  return Tensor::randn(
      {extents.batch, extents.heads, extents.queries / kBlock, extents.keys / kBlock},
      Device::cuda());
}

Setup with_fresh_top_k(const Extents& extents) {
  return {qkv(extents), [scores = block_scores(extents)](const Inputs& x) {
            return attention(x[0], x[1], x[2], Layout::top_k(scores, kKeptBlocks, kBlock));
          }};
}

Setup with_kept_top_k(const Extents& extents) {
  return {qkv(extents), [layout = Layout::top_k(block_scores(extents), kKeptBlocks, kBlock)](
                            const Inputs& x) { return attention(x[0], x[1], x[2], layout); }};
}

Workload with_peers(const std::string& workload, const SetupFor& setup_for,
                    const Extents& extents) {
  return {workload, [=](const std::string& name) {
            return line_of(Form::json, name, measure(name, setup_for, extents));
          }};
}

Workload cost_of(const std::string& option, const SetupFor& setup_for, const Extents& extents) {
  return {"costs/" + option, [=](const std::string& name) {
            return line_of(Form::text, name, measure(name, setup_for, extents));
          }};
}

}  // namespace

std::vector<Workload> option_workloads() {
  const Extents narrow{2, 16, 16, kLength, kLength, 64};
  const Extents wide{2, 16, 16, kLength, kLength, 128};
  const Extents sparse{1, 16, 16, 16384, 16384, 128};
  return {with_peers("attention/causal-d256", plain, {2, 8, 8, 8192, 8192, 256}),
          with_peers("attention/causal-d192-128", plain, {2, 16, 16, 8192, 8192, 192, 128}),
          with_peers("attention/causal-d576-512", plain, {1, 16, 1, 8192, 8192, 576, 512}),
          with_peers("attention/causal-f32", plain, {8, 12, 12, 1024, 1024, 64, 64, DType::f32}),
          with_peers("attention/causal-dropout", with_options({.dropout = 0.1}),
                     {2, 16, 16, 8192, 8192, 128}),
          with_peers("options/bias", with_bias, narrow),
          with_peers("options/relative", with_relative, narrow),
          with_peers("options/grouped", plain, {2, 32, 8, kLength, kLength, 128}),
          with_peers("options/top-k", with_fresh_top_k, sparse),
          with_peers("options/decode", plain, {1, 32, 8, 1, 32768, 128}),
          cost_of("plain", plain, narrow),
          cost_of("masked-out", with_mask, narrow),
          cost_of("fresh-segments", with_fresh_segments, narrow),
          cost_of("alibi", with_alibi, narrow),
          cost_of("soft-cap", with_options({.soft_cap = 30}), narrow),
          cost_of("dropout", with_options({.dropout = 0.1}), narrow),
          cost_of("shared-f32-bias", with_shared_bias, narrow),
          cost_of("plain-d128", plain, wide),
          cost_of("bias-d128", with_bias, wide),
          cost_of("dropout-d128", with_options({.dropout = 0.1}), wide),
          cost_of("kept-top-k", with_kept_top_k, sparse),
          cost_of("decode-ungrouped", plain, {1, 32, 32, 1, 32768, 128}),
          cost_of("f32-d128", plain, {2, 16, 16, 2048, 2048, 128, 128, DType::f32}),
          cost_of("f64", plain, {2, 8, 8, 1024, 1024, 64, 64, DType::f64}),
          cost_of("decode-f32", plain, {1, 32, 8, 1, 32768, 128, 128, DType::f32}),
          cost_of("decode-d576-512", plain, {8, 16, 1, 1, 8192, 576, 512}),
          cost_of("decode-batch", plain, {24, 32, 8, 4, 5000, 64})};
}

}  // namespace bench
