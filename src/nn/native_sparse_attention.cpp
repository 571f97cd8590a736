#include "blksprs/nn/native_sparse_attention.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/fuse.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/selection.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "nn/self_attention.hpp"
#include "ops/attention/problem.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kLayer = "NativeSparseAttention";
constexpr int64_t kBranches = 3;

using NsaOptions = NativeSparseAttentionOptions;

/// The elements of a stretch, after checking the arguments.
int64_t joined_size(int64_t size, int64_t length, int64_t stride) {
  constexpr auto kOp = "TokenCompression";
  check_positive(kOp, "size", size);
  check_positive(kOp, "length", length);
  if (stride < 1 || length % stride != 0)
    fail(kOp, "expected a stride that divides the length {}, got {}", length, stride);
  check_extents(kOp, {length, size});
  return length * size;
}

int64_t head_size_of(int64_t width, int64_t heads, const NsaOptions& options) {
  return options.head_size.value_or(width / heads);
}

/// After checking the arguments.
Linear projection(int64_t width, int64_t heads, const NsaOptions& options) {
  const int64_t kv_heads =
      checked_kv_heads(kLayer, width, heads, options.kv_heads, !options.head_size);
  const int64_t size = head_size_of(width, heads, options);
  check_positive(kLayer, "the head size", size);
  check_extents(kLayer, {2 * kBranches + 1, heads, size});
  check_positive(kLayer, "block_size", options.block_size);
  check_positive(kLayer, "count", options.count);
  check_positive(kLayer, "window", options.window);
  if (options.compression_stride < 1 || options.block_size % options.compression_stride != 0) {
    fail(kLayer, "expected a compression_stride that divides the block_size {}, got {}",
         options.block_size, options.compression_stride);
  }
  return {width, (heads + 2 * kBranches * kv_heads) * size, {.bias = options.bias}};
}

TokenCompression compression(int64_t width, int64_t heads, const NsaOptions& options) {
  return {head_size_of(width, heads, options), options.compression_length,
          options.compression_stride};
}

/// From [batch..., 3 × heads, length, size].
NativeSparseAttention::Branches branches_of(const Tensor& all) {
  const std::vector<Tensor> parts = chunk(all, kBranches, -3);
  return {parts[0], parts[1], parts[2]};
}

/// For each query: its own block, the first, and the one before its own.
Tensor fixed_blocks(const Tensor& q, int64_t keys, const NsaOptions& options) {
  const Tensor own = blocks_of_queries(q, keys, options.block_size);
  return stack({own, own * 0, own - 1}, 1).slice(1, 0, std::min<int64_t>(options.count, 3));
}

/// The result's heads and tokens lie in memory in the order of the branches'.
Tensor gated_sum(const Tensor& coarse, const Tensor& fine, const Tensor& near,
                 const Tensor& gates) {
  check_shape(kLayer, "gates", gates, concatenated({kBranches}, leading(coarse.shape(), 1)));
  const auto in_order = [swaps = !coarse.is_contiguous()](const Tensor& x) {
    return swaps ? x.transpose(-3, -2) : x;
  };
  const std::vector<Tensor> gate = unbind(in_order(gates.unsqueeze(-1)));
  const auto mix = [&](auto a, auto b, auto c, auto of_a, auto of_b, auto of_c) {
    return (of_a * a + of_b * b + of_c * c).to(coarse.dtype());
  };
  return in_order(
      fuse(mix, in_order(coarse), in_order(fine), in_order(near), gate[0], gate[1], gate[2]));
}

}  // namespace

TokenCompression::TokenCompression(int64_t size, int64_t length, int64_t stride)
    : up(add_module("up", Linear(joined_size(size, length, stride), size))),
      down(add_module("down", Linear(size, size))),
      stride_(stride) {
  positions =
      add_parameter("positions", Tensor::zeros({length, size}), &TokenCompression::positions);
}

Tensor TokenCompression::operator()(const Tensor& x) const {
  check_min_rank("TokenCompression", "x", x, 2);
  check_shape("TokenCompression", "x", x, concatenated(leading(x.shape(), 1), {positions.size(1)}));
  const int64_t steps = x.size(-2) / stride_;
  const int64_t span = positions.size(0) / stride_;
  const int64_t rows = std::max<int64_t>(steps - span + 1, 0);
  const Tensor by_steps =
      x.slice(-2, 0, steps * stride_)
          .reshape(concatenated(leading(x.shape(), 2), {steps, stride_ * x.size(-1)}));
  std::vector<Tensor> shifted;
  for (int64_t n = 0; n < span; ++n) {
    const int64_t first = std::min(n, steps);
    shifted.push_back(by_steps.slice(-2, first, first + rows));
  }
  return down(gelu(up(cat(shifted, -1) + positions.flatten().to(x.dtype()))));
}

NativeSparseAttention::NativeSparseAttention(int64_t width, int64_t heads,
                                             const NsaOptions& options)
    : qkv(add_module("qkv", projection(width, heads, options))),
      gates(add_module("gates", Linear(width, kBranches * heads, {.bias = options.bias}))),
      key_compression(add_module("key_compression", compression(width, heads, options))),
      value_compression(add_module("value_compression", compression(width, heads, options))),
      output(add_module("output", Linear(heads * head_size_of(width, heads, options), width,
                                         {.bias = options.bias}))),
      heads_(heads),
      options_(options) {}

Tensor NativeSparseAttention::operator()(const Tensor& x) const {
  return project_and_attend(x, nullptr);
}

Tensor NativeSparseAttention::operator()(const Tensor& x, KeyValueCache& cache) const {
  return all_or_nothing(cache, [&] { return project_and_attend(x, &cache); });
}

Tensor NativeSparseAttention::project_and_attend(const Tensor& x, KeyValueCache* cache) const {
  check_min_rank(kLayer, "x", x, 2);
  const int64_t key_heads = kBranches * options_.kv_heads.value_or(heads_);
  const int64_t size = head_size_of(x.size(-1), heads_, options_);
  const auto by_heads = [&](const Tensor& y, int64_t heads, int64_t width) {
    return y.reshape(concatenated(leading(x.shape(), 1), {heads, width}));
  };
  const auto [q, k, v] =
      operands_of(by_heads(qkv(x), heads_ + 2 * key_heads, size), heads_, {options_.rotary}, cache);
  const Tensor all_gates =
      by_heads(sigmoid(gates(x)), kBranches * heads_, 1).transpose(-3, -2).squeeze(-1);
  const Tensor mixed =
      attend(q, branches_of(k), branches_of(v), stack(chunk(all_gates, kBranches, -2)));
  return output(mixed.transpose(-3, -2).flatten(-2));
}

Tensor NativeSparseAttention::attend(const Tensor& q, const Branches& k, const Branches& v,
                                     const Tensor& gate_values) const {
  check_min_rank(kLayer, "q", q, 3);
  check_min_rank(kLayer, "each k", k.selected, 3);
  for (const Tensor& other : {k.compressed, k.window})
    check_shape(kLayer, "each k", other, k.selected.shape());
  const int64_t queries = q.size(-2);
  const int64_t keys = k.selected.size(-2);
  if (queries > keys)
    fail(kLayer, "expected at most {} queries, as there are keys, got {}", keys, queries);
  const int64_t stride = options_.compression_stride;

  const Tensor summaries = key_compression(k.compressed);
  const Pattern ended = Pattern::from_function({queries, summaries.size(-2)}, [&](const auto& p) {
    return p.key * stride + options_.compression_length <= p.query + (keys - queries + 1);
  });
  const AttentionResults coarse =
      attention_with_log_sum_exp(q, summaries, value_compression(v.compressed), ended);

  const Tensor totals = coarse.log_sum_exp.detach().flatten();
  const int64_t heads = q.size(-3);
  const auto weight = [&](const AttentionPair& p) {
    return exp(p.score - lookup(totals, (p.batch * heads + p.head) * queries + p.query));
  };
  const int64_t count = std::min(options_.count, keys / options_.block_size + 3);
  const Tensor blocks = choose_blocks(q, summaries, ended, count,
                                      {.score = weight,
                                       .by_group = true,
                                       .rows_per_block = options_.block_size / stride,
                                       .span = options_.compression_length / stride,
                                       .always = fixed_blocks(q, keys, options_)});
  const Tensor fine = attention(
      q, k.selected, v.selected,
      Pattern::selected(blocks, options_.block_size, keys) & Pattern::causal(queries, keys));
  const Tensor near = attention(q, k.window, v.window,
                                Pattern::window(keys, options_.window).last_queries(queries));
  return gated_sum(coarse.out, fine, near, gate_values);
}

}  // namespace blksprs::nn
