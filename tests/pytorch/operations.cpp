#include "operations.hpp"

namespace blksprs::testing::pytorch {
namespace {

std::vector<Tensor> both(const TopK& top) { return {top.values, top.indices}; }
std::vector<int> as_dims(const std::vector<int64_t>& dims) { return {dims.begin(), dims.end()}; }

Tensor shifted_sum(const Tensor& x) {
  x.slice(0, 1, x.size(0)) += x.slice(0, 0, -1);
  return x;
}

/// Each row's first element is repeated up to the given length.
Tensor long_rows(const Call& c) {
  return cat({c[0].slice(1, 0, 1).expand({-1, c.integer(1) - c[0].size(1)}), c[0]}, 1);
}

Tensor last_columns(const Tensor& y, const Call& c) { return y.slice(1, -c[0].size(1), INT64_MAX); }

Tensor autocast_linear(const Call& c) {
  const Autocast autocast(c.dtype(3));
  return linear(c[0], c[1], c[2]);
}

Tensor masked_attention(const Call& c) {
  AttentionOptions options;
  if (c[4].defined()) options.bias = c[4];
  if (c.has(5)) options.scale = c.number(5);
  return attention(c[0], c[1], c[2], Pattern::from_mask(c[3]), options);
}

}  // namespace

std::vector<Tensor> Call::tensors_from(size_t first) const {
  std::vector<Tensor> tensors;
  for (size_t n = first; has(n); ++n) tensors.push_back(operands[n].tensor());
  return tensors;
}

std::vector<int64_t> Call::integers_from(size_t first) const {
  std::vector<int64_t> integers;
  for (size_t n = first; has(n); ++n) integers.push_back(integer(n));
  return integers;
}

Operations dense_operations() {
  return {
      OPERATION("neg", -c[0]),
      OPERATION("abs", abs(c[0])),
      OPERATION("exp", exp(c[0])),
      OPERATION("log", log(c[0])),
      OPERATION("sqrt", sqrt(c[0])),
      OPERATION("rsqrt", rsqrt(c[0])),
      OPERATION("sin", sin(c[0])),
      OPERATION("cos", cos(c[0])),
      OPERATION("tanh", tanh(c[0])),
      OPERATION("sigmoid", sigmoid(c[0])),
      OPERATION("relu", relu(c[0])),
      OPERATION("gelu", gelu(c[0])),
      OPERATION("gelu_tanh", gelu_tanh(c[0])),
      OPERATION("silu", silu(c[0])),
      OPERATION("isnan", isnan(c[0])),
      OPERATION("add", c.operand(0) + c.operand(1)),
      OPERATION("sub", c.operand(0) - c.operand(1)),
      OPERATION("mul", c.operand(0) * c.operand(1)),
      OPERATION("div", c.operand(0) / c.operand(1)),
      OPERATION("eq", c.operand(0) == c.operand(1)),
      OPERATION("ne", c.operand(0) != c.operand(1)),
      OPERATION("lt", c.operand(0) < c.operand(1)),
      OPERATION("le", c.operand(0) <= c.operand(1)),
      OPERATION("gt", c.operand(0) > c.operand(1)),
      OPERATION("ge", c.operand(0) >= c.operand(1)),
      OPERATION("pow", pow(c.operand(0), c.operand(1))),
      OPERATION("maximum", maximum(c.operand(0), c.operand(1))),
      OPERATION("minimum", minimum(c.operand(0), c.operand(1))),
      OPERATION("iadd", c[0] += c.operand(1)),
      OPERATION("isub", c[0] -= c.operand(1)),
      OPERATION("imul", c[0] *= c.operand(1)),
      OPERATION("itruediv", c[0] /= c.operand(1)),
      OPERATION("and", c[0] & c[1]),
      OPERATION("or", c[0] | c[1]),
      OPERATION("invert", ~c[0]),
      OPERATION("clamp", clamp(c[0], c.number(1), c.number(2))),
      OPERATION("where", where(c[0], c.operand(1), c.operand(2))),
      OPERATION("masked_fill", masked_fill(c[0], c[1], c.number(2))),
      OPERATION("to", c[0].to(c.dtype(1))),
      OPERATION("full", Tensor::full({2}, c.number(0), {c.dtype(1), c.device})),
      OPERATION(
          "arange",
          Tensor::arange(c.integer(0), {c.dtype(2), c.device}).slice(0, c.integer(1), INT64_MAX)),
      OPERATION("copy_", c[0].copy_(c[1])),
      OPERATION("fill_", c[0].fill_(c.number(1))),
      OPERATION("shifted_sum", shifted_sum(c[0])),
      OPERATION("dropout", dropout(c[0], c.number(1), c.flag(2))),
      OPERATION("sum", c.has(1) ? sum(c[0], c.dim(1), c.flag(2)) : sum(c[0])),
      OPERATION("mean", c.has(1) ? mean(c[0], c.dim(1), c.flag(2)) : mean(c[0])),
      OPERATION("max", c.has(1) ? amax(c[0], c.dim(1), c.flag(2)) : max(c[0])),
      OPERATION("min", c.has(1) ? amin(c[0], c.dim(1), c.flag(2)) : min(c[0])),
      OPERATION("argmax", argmax(c[0], c.dim(1), c.flag(2))),
      OPERATION("argmin", argmin(c[0], c.dim(1), c.flag(2))),
      OPERATION("sum_to_size", sum_to_size(c[0], c.integers_from(1))),
      OPERATION("cumsum", cumsum(c[0], c.dim(1))),
      OPERATION("argsort", argsort(c[0], c.dim(1), c.flag(2))),
      OPERATION("topk", both(topk(c[0], c.integer(1), c.dim(2), c.flag(3)))),
      OPERATION("bincount", bincount(c[0], c.integer(1))),
      OPERATION("softmax", softmax(c[0], c.dim(1))),
      OPERATION("log_softmax", log_softmax(c[0], c.dim(1))),
      OPERATION("cross_entropy",
                cross_entropy(c[0], c[1], {c.integer(2), static_cast<Reduction>(c.integer(3))})),
      OPERATION("layer_norm", layer_norm(c[0], c[1], c[2], c.number(3))),
      OPERATION("rms_norm", rms_norm(c[0], c[1], c.number(2))),
      OPERATION("long_sum", last_columns(sum(long_rows(c), 1, true), c)),
      OPERATION("long_max", last_columns(amax(long_rows(c), 1, true), c)),
      OPERATION("long_argmax", last_columns(argmax(long_rows(c), 1, true), c)),
      OPERATION("long_cumsum", last_columns(cumsum(long_rows(c)), c)),
      OPERATION("long_softmax", last_columns(softmax(long_rows(c)), c)),
      OPERATION("long_log_softmax", last_columns(log_softmax(long_rows(c)), c)),
      OPERATION("long_layer_norm", last_columns(layer_norm(long_rows(c)), c)),
      OPERATION("long_rms_norm", last_columns(rms_norm(long_rows(c)), c)),
      OPERATION("embedding", embedding(c[0], c[1])),
      OPERATION("index_select", index_select(c[0], c.dim(1), c[2])),
      OPERATION("gather", gather(c[0], c.dim(1), c[2])),
      OPERATION("index_add", index_add(c[0], c.dim(1), c[2], c[3])),
      OPERATION("cat", cat(c.tensors_from(1), c.dim(0))),
      OPERATION("stack", stack(c.tensors_from(1), c.dim(0))),
      OPERATION("chunk", chunk(c[0], c.integer(1), c.dim(2))),
      OPERATION("split_with_sizes", split_with_sizes(c[0], c.integers_from(2), c.dim(1))),
      OPERATION("unbind", unbind(c[0], c.dim(1))),
      OPERATION("reshape", c[0].reshape(c.integers_from(1))),
      OPERATION("expand", c[0].expand(c.integers_from(1))),
      OPERATION("permute", c[0].permute(as_dims(c.integers_from(1)))),
      OPERATION("flatten", c[0].flatten(c.dim(1), c.dim(2))),
      OPERATION("transpose", c[0].transpose(c.dim(1), c.dim(2))),
      OPERATION("slice", c[0].slice(c.dim(1), c.integer(2), c.integer(3))),
      OPERATION("select", c[0].select(c.dim(1), c.integer(2))),
      OPERATION("squeeze", c[0].squeeze(c.dim(1))),
      OPERATION("unsqueeze", c[0].unsqueeze(c.dim(1))),
      OPERATION("matmul", matmul(c[0], c[1])),
      OPERATION("linear", linear(c[0], c[1], c[2])),
      OPERATION("autocast_linear", autocast_linear(c)),
      OPERATION("attention", masked_attention(c)),
      OPERATION("causal_attention",
                attention(c[0], c[1], c[2], Pattern::causal(c[0].size(-2), c[1].size(-2)))),
      OPERATION("rotary", rotary(c[0], {.offset = c.integer(1), .interleaved = c.flag(2)})),
  };
}

}  // namespace blksprs::testing::pytorch
