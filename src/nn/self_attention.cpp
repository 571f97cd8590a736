#include "nn/self_attention.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/joining.hpp"

namespace blksprs::nn {
namespace {

/// For [batch..., length, heads, size]. What they all have in common goes into `offset`.
Tensor positions_of(const Tensor& all, const Tensor& given, const KeyPages* pages,
                    int64_t& offset) {
  const int64_t length = all.size(-3);
  const auto count = [&] { return Tensor::arange(length, {DType::i32, all.device()}); };
  Shape shape(all.dim() - 1, 1);
  shape.end()[-2] = length;
  if (pages == nullptr) return (given.defined() ? given : count()).reshape(shape);
  offset -= length;
  const Tensor lengths = pages->lengths().reshape({-1, 1, 1});
  return length == 1 ? lengths : lengths + count().reshape(shape);
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor> operands_of(const Tensor& all, int64_t heads, HeadSteps steps,
                                               KeyValueCache* cache, const KeyPages* pages) {
  const int64_t kv_heads = (all.size(-2) - heads) / 2;
  if (steps.turn && cache != nullptr) steps.turn->offset += cache->length();
  const Tensor positions =
      steps.turn ? positions_of(all, steps.positions, pages, steps.turn->offset) : Tensor();
  // Turning the heads token by token leaves them in the order in which the products take them.
  const auto turned = [&](const Tensor& x) {
    if (!steps.turn) return x;
    Shape shape = positions.shape();
    shape.back() = x.size(-2);
    const Tensor each = positions.expand(shape);
    return steps.frequencies.defined() ? rotary(x, each, steps.frequencies, *steps.turn)
                                       : rotary(x, each, *steps.turn);
  };

  std::vector<Tensor> parts;
  // One kernel can turn both q and k, but backward would then have to join their gradients twice.
  if (steps.turn && steps.q_norm == nullptr && !all.requires_grad()) {
    const std::vector<Tensor> halves = split_with_sizes(all, {heads + kv_heads, kv_heads}, -2);
    parts = split_with_sizes(turned(halves[0]), {heads, kv_heads}, -2);
    parts.push_back(halves[1]);
  } else {
    parts = split_with_sizes(all, {heads, kv_heads, kv_heads}, -2);
    for (const auto& [n, norm] : {std::pair(0, steps.q_norm), {1, steps.k_norm}})
      parts[n] = turned(norm != nullptr ? (*norm)(parts[n], {}).normed : parts[n]);
  }
  for (Tensor& part : parts) part = part.transpose(-3, -2);
  if (pages != nullptr) pages->write(parts[1], parts[2]);
  if (cache != nullptr) {
    cache->append(parts[1], parts[2]);
    if (cache->length() > 0) return {parts[0], cache->keys(), cache->values()};
  }
  return {parts[0], parts[1], parts[2]};
}

}  // namespace blksprs::nn
