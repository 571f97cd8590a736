#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("a cache holds what was appended, and nothing of a refused call") {
  const Tensor k = Tensor::randn({2, 3, 9, 4}, device);
  const Tensor v = Tensor::randn({2, 3, 9, 5}, device);
  nn::KeyValueCache cache(2);
  CHECK_FALSE(cache.keys().defined());
  for (const auto& [begin, end] : {std::pair(0, 1), {1, 1}, {1, 2}, {2, 3}, {3, 9}})
    cache.append(k.slice(2, begin, end), v.slice(2, begin, end));
  CHECK_ERROR("v of shape [2, 3, 9, 5]", cache.append(k, k));
  CHECK_ERROR("v of shape", cache.append(k, v.slice(2, 0, 1)));
  CHECK_ERROR("k to be f32", cache.append(k.to(DType::f16), v));
  CHECK_ERROR("NoGrad", cache.append(k.detach().set_requires_grad(), v));
  CHECK_ERROR("length from 0 to 9, got 10", cache.truncate(10));
  check_close(cache.keys(), k);
  check_close(cache.values(), v);

  const Saved saved(cache.keys());
  cache.truncate(4);
  cache.append(k.slice(2, 8, 9), v.slice(2, 8, 9));
  check_close(cache.values(), cat({v.slice(2, 0, 4), v.slice(2, 8, 9)}, 2));
  CHECK_ERROR("changed in place", saved.get());
  cache.truncate(0);
  cache.append(v[0], k[0]);
  check_close(cache.keys(), v[0]);
}

DEVICE_TEST("a block decodes through its cache what it computes at once") {
  constexpr int64_t kLength = 300;
  const NoGrad no_grad;
  const auto pattern = [](int64_t length) {
    return Pattern::window(length, 270) | (Pattern::prefix(length, 4) & Pattern::causal(length));
  };
  for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 1e-5), {DType::f16, 1e-2}}) {
    nn::TransformerBlock block(32, 4, {.kv_heads = 2, .rotary = RotaryOptions()});
    block.to(device);
    block.to(dtype);
    const Tensor x = Tensor::randn({2, kLength, 32}, {dtype, device});
    nn::KeyValueCache cache;
    std::vector<Tensor> parts;
    for (const int64_t end : {1, 2, 280, 281, 282, 299, 300}) {
      const Tensor fresh = x.slice(1, cache.length(), end);
      CHECK_ERROR("the pattern is for", block(fresh, pattern(end + 1), cache));
      parts.push_back(block(fresh, pattern(end).last_queries(fresh.size(1)), cache));
    }
    check_close(cat(parts, 1), block(x, pattern(kLength)), tolerance);
  }
}

TEST_CASE("a layer with grouped heads and rotary embeddings is its definition") {
  nn::MultiHeadAttention layer(8, 4, {.kv_heads = 2, .rotary = RotaryOptions()});
  layer.to(DType::f64);
  const Tensor x = Tensor::randn({5, 8}, DType::f64);
  const Tensor heads = layer.qkv(x).reshape({5, 8, 2}).transpose(0, 1);
  const Pattern causal = Pattern::causal(5);
  const Tensor mixed = attention(rotary(heads.slice(0, 0, 4)), rotary(heads.slice(0, 4, 6)),
                                 heads.slice(0, 6, 8), causal);
  check_close(layer(x, causal), layer.output(mixed.transpose(0, 1).flatten(1)), 1e-12);
  check_ok(gradcheck([&](const Tensor& input) { return layer(input, causal); }, x));
  CHECK_ERROR("kv_heads that divide the 4 heads, got 3",
              nn::MultiHeadAttention(8, 4, {.kv_heads = 3}));
}

GPU_TEST("decoding splits long keys, some parts of which nothing sees") {
  const Tensor lengths = integers({20000, 700, 0}).to(Device::cuda());
  const Pattern pattern =
      Pattern::padded(integers({2, 1, 2}).to(Device::cuda()), lengths, 2, 20001);
  const auto f = [&](const Tensor& q, const Tensor& kv) {
    const NoGrad no_grad;
    return attention(q, kv[0], kv[1], pattern);
  };
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Options options{dtype, Device::cuda()};
    check_ok(check_against_reference(f, Tensor::randn({3, 10, 2, 32}, options) * 3,
                                     Tensor::randn({2, 3, 1, 20001, 32}, options)));
  }
}
