// What the op table's rows do not reach.
#include <cmath>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// The result and the three gradients, for a fixed incoming gradient.
Tensor with_gradients(const Tensor& qkv, const Pattern& pattern) {
  const Tensor leaf = qkv.detach().set_requires_grad();
  const Tensor out = attention(leaf[0], leaf[1], leaf[2], pattern);
  return cat({out.detach().unsqueeze(0), gradients(out, {leaf}, qkv[1])[0]});
}

}  // namespace

DEVICE_TEST("attention gives zeros to queries that see nothing") {
  const Pattern pattern = Pattern::window(4, 2) & Pattern::padded(integers({2}), 4);
  for (const DType dtype : kFloatTypes) {
    const Tensor all = with_gradients(Tensor::randn({3, 1, 1, 4, 16}, {dtype, device}), pattern);
    CHECK(max(abs(all.slice(3, 2, 4))).item<double>() == 0);
    CHECK(std::isfinite(sum(all).item<double>()));
    on_kernels(kAttentionKernels, [&] {
      const Tensor none = with_gradients(Tensor::full({3, 130, 16}, NAN, {dtype, device}),
                                         ~Pattern::full(130, 130));
      CHECK(max(abs(none)).item<double>() == 0);
    });
  }
}

DEVICE_TEST("attention under a window of any width mixes exactly its keys") {
  const Tensor at = Tensor::arange(100, device);
  const Tensor distance = at.unsqueeze(1) - at;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor identity = (distance == 0).to(dtype);
    for (int width = 1; width <= 70; ++width) {
      const Tensor weights = attention(identity, identity, identity, Pattern::window(100, width));
      CHECK(same(weights > 0, (distance >= 0) & (distance < width)));
    }
  }
}

DEVICE_TEST("attention is stable for large scores") {
  const auto f = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    const NoGrad no_grad;
    return attention(q, k, v, Pattern::causal(200));
  };
  const Options options{DType::bf16, device};
  for (const int sign : {1, -1}) {
    // Every score is near ±2,000.
    const Tensor q =
        cat({Tensor::full({200, 1}, 128 * sign, options), Tensor::randn({200, 63}, options)}, 1);
    const Tensor k =
        cat({Tensor::full({200, 1}, 128, options), Tensor::randn({200, 63}, options)}, 1);
    check_ok(check_against_reference(f, q, k, Tensor::randn({200, 64}, options)));
  }
}

DEVICE_TEST("attention spreads a NaN query to its own row alone") {
  for (const DType dtype : kFloatTypes) {
    const Tensor qkv = Tensor::randn({3, 40, 16}, {dtype, device});
    qkv[0][7][3].fill_(NAN);
    const Tensor is_nan = isnan(attention(qkv[0], qkv[1], qkv[2], Pattern::causal(40)));
    CHECK(sum(is_nan).item<int>() == 16);
    CHECK(sum(is_nan[7]).item<int>() == 16);
  }
}

DEVICE_TEST("attention takes a broadcast incoming gradient") {
  const auto f = [](const Tensor& qkv) {
    return sum(attention(qkv[0], qkv[1], qkv[2], Pattern::causal(70)), -2);
  };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    on_kernels(kAttentionKernels, [&] {
      check_ok(check_against_reference(f, Tensor::randn({3, 2, 70, 64}, {dtype, device})));
    });
  }
}

DEVICE_TEST("attention_into writes into any view, even of its inputs") {
  const Pattern pattern = Pattern::causal(70);
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Tensor qkv = Tensor::randn({3, 2, 70, 16}, {dtype, device});
    const Tensor expected = attention(qkv[0], qkv[1], qkv[2], pattern);
    for (const int offset : {8, 3}) {
      const Tensor wide = Tensor::zeros({2, 70, 32}, qkv.options());
      attention_into(wide.slice(2, offset, offset + 16), qkv[0], qkv[1], qkv[2], pattern);
      check_close(wide.slice(2, offset, offset + 16), expected, 1e-6);
      CHECK(sum(wide != 0).item<int>() == sum(expected != 0).item<int>());
    }
    attention_into(qkv[2], qkv[0], qkv[1], qkv[2], pattern);
    check_close(qkv[2], expected);
  }
}

TEST_CASE("attention's result keeps the order of heads and queries in memory") {
  const Tensor x = Tensor::randn({2, 5, 3, 4}).transpose(1, 2);
  CHECK(attention(x, x, x, Pattern::causal(5)).transpose(1, 2).is_contiguous());
  CHECK(attention(x.contiguous(), x, x, Pattern::causal(5)).is_contiguous());
}

TEST_CASE("attention's dropout drops each weight independently") {
  const Tensor zeros = Tensor::zeros({2, 128, 1});
  const Tensor identity = Pattern::window(128, 1).mask().to(DType::f32).expand({2, 128, 128});
  const Tensor weights =
      attention(zeros, zeros, identity, Pattern::full(128, 128), {.dropout = 0.25});
  const Tensor kept = (weights > 0).to(DType::f64);
  check_close(weights, kept / (128 * 0.75), 1e-7);
  CHECK(mean(kept).item<double>() == doctest::Approx(0.75).epsilon(0.005));
  const Tensor flat = kept.flatten();
  for (const int shift : {1, 2, 8, 16, 128, 8 * 128, 8 * 128 + 8, 128 * 128}) {
    const Tensor both = flat.slice(0, shift, flat.numel()) * flat.slice(0, 0, -shift);
    CHECK(mean(both).item<double>() == doctest::Approx(0.75 * 0.75).epsilon(0.01));
  }
}

DEVICE_TEST("attention's dropout takes its probability to the nearest 2^-16") {
  constexpr double kDrawn = 26101;  // by the first weight, from Philox4x32-7 at seed 0 and offset 0
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const auto is_kept = [x = Tensor::ones({1, 1}, {dtype, device})](double threshold) {
      set_generator_state({});
      return attention(x, x, x, Pattern::causal(1), {.dropout = threshold / 65536}).item<double>() >
             0;
    };
    CHECK(is_kept(kDrawn + 0.4));
    CHECK_FALSE(is_kept(kDrawn + 0.6));
  }
}

GPU_TEST("attention is bit-identical in deterministic mode") {
  const Enabled deterministic(set_deterministic);
  const Pattern pattern = Pattern::global(Tensor::arange(512) < 3) | Pattern::window(512, 200);
  const Tensor qkv = Tensor::randn({3, 2, 512, 64}, {DType::f16, Device::cuda()});
  on_kernels(kAttentionKernels, [&] {
    const Tensor first = with_gradients(qkv, pattern);
    for (int run = 0; run < 30; ++run)
      CHECK(sum(with_gradients(qkv, pattern) != first).item<int>() == 0);
    check_ok(check_against_reference(
        [&](const Tensor& x) { return attention(x[0], x[1], x[2], pattern); }, qkv));
  });
}

GPU_TEST("at scale: attention over more than 65,535 sequences or heads") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const Shape& shape : {Shape{3, 65536, 1, 2, 16}, {3, 1, 65536, 2, 16}}) {
      const Tensor qkv = Tensor::randn(shape, {dtype, Device::cuda()});
      const int axis = shape[1] > 1 ? 1 : 2;
      std::vector<Tensor> halves = chunk(qkv, 2, axis);
      for (Tensor& half : halves) half = with_gradients(half, Pattern::causal(2));
      CHECK(sum(with_gradients(qkv, Pattern::causal(2)) != cat(halves, axis)).item<int>() == 0);
    }
  }
}

GPU_TEST("at scale: attention reads keys that lie 2^26 elements apart") {
  const Options options{DType::f16, Device::cuda()};
  const Tensor x = Tensor::randn({33, 16}, options);
  const Tensor spread = Tensor::empty({33, 1 << 26}, options).slice(1, 0, 16).copy_(x);
  check_close(attention(x, spread, spread, Pattern::causal(33)),
              attention(x, x, x, Pattern::causal(33)));
}

GPU_TEST("at scale: attention over a million tokens takes under 2 GiB") {
  constexpr int64_t kLength = 1 << 20;
  const Device device = Device::cuda();
  empty_cache(device);
  reset_peak_memory(device);
  const size_t before = memory_stats(device).reserved;
  std::vector<Tensor> x(3);
  for (Tensor& input : x) input = Tensor::randn({kLength, 64}, {DType::bf16, device, true});
  const Tensor dout = Tensor::randn({kLength, 64}, {DType::bf16, device});
  const Tensor out = attention(x[0], x[1], x[2], Pattern::window(kLength, 512));
  out.backward(dout);
  CHECK(memory_stats(device).peak_reserved - before < size_t{2} << 30);

  // The last 500 positions depend only on the last 1,024.
  const auto last = [](const Tensor& y, int64_t count) { return y.slice(0, -count, kLength); };
  std::vector<Tensor> tail = x;
  for (Tensor& y : tail)
    y = last(y.detach(), 1024).to(Device::cpu()).to(DType::f64).set_requires_grad();
  const Tensor expected = attention(tail[0], tail[1], tail[2], Pattern::window(1024, 512));
  expected.backward(last(dout, 1024).to(Device::cpu()));
  check_close(last(out, 500), last(expected, 500), 1e-2);
  for (int n = 0; n < 3; ++n) check_close(last(x[n].grad(), 500), last(tail[n].grad(), 500), 1e-2);
}
