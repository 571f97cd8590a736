// What the op table's rows of options do not reach.
#include <cmath>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

Tensor masked_scores(const Tensor& q, const Tensor& k, const Pattern& pattern, double scale,
                     const Tensor& bias) {
  return where(pattern.mask(), matmul(q, k.transpose(-2, -1)) * scale + bias, -INFINITY);
}

/// Checks the result and every gradient against a dense computation on the CPU in f64.
template <class Fused, class Dense>
void check_matches(const std::vector<Tensor>& inputs, Fused fused, Dense dense, double tolerance) {
  std::vector<Tensor> own;
  std::vector<Tensor> exact;
  for (const Tensor& x : inputs) {
    own.push_back(x.detach().set_requires_grad());
    exact.push_back(x.detach().to(Device::cpu()).to(DType::f64).set_requires_grad());
  }
  const Tensor out = fused(own);
  const Tensor expected = dense(exact);
  const Tensor dout = Tensor::randn(out.shape(), {out.dtype(), out.device()});
  std::vector<Tensor> got = gradients(out, own, dout);
  std::vector<Tensor> wanted = gradients(expected, exact, dout.to(Device::cpu()).to(DType::f64));
  got.push_back(out.detach());
  wanted.push_back(expected.detach());
  for (size_t n = 0; n < got.size(); ++n) {
    INFO("output ", n);
    const Tensor error = got[n].to(Device::cpu()) - wanted[n];
    CHECK(sqrt(sum(pow(error, 2)) / sum(pow(wanted[n], 2))).item<double>() < tolerance);
  }
}

using List = const std::vector<Tensor>&;

}  // namespace

DEVICE_TEST("a bias of i - j stays finite and exact") {
  for (const int length : {17, 1025}) {
    const Tensor at = Tensor::arange(length, device);
    const Pattern causal = Pattern::causal(length);
    const std::vector inputs{Tensor::randn({3, length, 16}, device), at.unsqueeze(1) - at};
    check_matches(
        inputs,
        [&](List x) { return attention(x[0][0], x[0][1], x[0][2], causal, {.bias = x[1]}); },
        [&](List x) {
          return matmul(softmax(masked_scores(x[0][0], x[0][1], causal, 0.25, x[1])), x[0][2]);
        },
        1e-4);
  }
}

DEVICE_TEST("the gradient of a bias is not scaled, and keeps its own type") {
  const Pattern causal = Pattern::causal(48);
  for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 2e-5), {DType::f16, 3e-3}}) {
    for (const Shape& shape : {Shape{48, 48}, {2, 48, 48}}) {
      // An offset that f16 could not hold beside the rest.
      const Tensor bias = Tensor::randn(shape, device) + (dtype == DType::f16 ? 300 : 0);
      check_matches(
          {Tensor::randn({3, 2, 48, 16}, {dtype, device}), bias},
          [&](List x) {
            return attention(x[0][0], x[0][1], x[0][2], causal, {.scale = 0.37, .bias = x[1]});
          },
          [&](List x) {
            return matmul(softmax(masked_scores(x[0][0], x[0][1], causal, 0.37, x[1])), x[0][2]);
          },
          tolerance);
    }
  }
}

DEVICE_TEST("a NaN bias reaches its own row if it is visible, and else nothing") {
  const Pattern causal = Pattern::causal(80);
  const BlksprsTensor hides_column_3 =
      to_sparse((Tensor::arange(80, device) == 3).expand({80, 80}), Layout::full({80, 80}, 16));
  for (const DType dtype : kFloatTypes) {
    on_kernels(kScoreKernels, [&] {
      const Tensor qkv = Tensor::randn({3, 80, 16}, {dtype, device, true});
      const Tensor bias = Tensor::zeros({80, 80}, {dtype, device});
      const auto attend = [&] {
        return attention(qkv[0], qkv[1], qkv[2], causal,
                         {.bias = bias, .masked_out = hides_column_3});
      };
      const Tensor clean = attend().detach();
      bias[5][9].fill_(NAN);
      bias[70][3].fill_(NAN);
      check_close(attend(), clean);
      CHECK(std::isfinite(sum(gradients(attend(), {qkv}, clean)[0]).item<double>()));
      bias[9][5].fill_(NAN);
      clean[9].fill_(NAN);
      check_close(attend(), clean);
    });
  }
}

DEVICE_TEST("a hugely negative bias acts as a mask") {
  const Tensor at = Tensor::arange(200, device);
  const Pattern full = Pattern::full(200, 200);
  for (const double low : {-1e9, -1e30, -double{INFINITY}}) {
    // Every row starts on tiles that are all low, and the last ten rows have nothing else.
    const Tensor bias = where((at >= 130) & (at.unsqueeze(1) < 190), at * 0, low);
    const auto f = [&](const Tensor& x) {
      return attention(x[0], x[1], x[2], full, {.bias = bias.to(x.device())}).slice(0, 0, 190);
    };
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      on_kernels(device.is_cpu() ? std::vector<KernelChoice>(1) : kScoreKernels, [&] {
        check_ok(check_against_reference(f, Tensor::randn({3, 200, 16}, {dtype, device})));
      });
    }
  }
}

DEVICE_TEST("a bias may be a broadcast view") {
  const auto f = [](const Tensor& x, const Tensor& per_key) {
    return attention(x[0], x[1], x[2], Pattern::full(72, 72),
                     {.bias = per_key.expand({2, 3, 72, 72})});
  };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    check_ok(check_against_reference(f, Tensor::randn({3, 2, 3, 72, 16}, {dtype, device}),
                                     Tensor::randn({2, 1, 1, 72}, {dtype, device})));
  }
}

DEVICE_TEST("causal given as a layout and a mask is causal") {
  const Pattern causal = Pattern::causal(256);
  for (const int size : {64, 128}) {
    for (int block = 1; block <= 256; block *= 2) {
      INFO("head size ", size, ", blocks of ", block);
      const AttentionOptions options{.masked_out = hidden_mask(causal, block, device)};
      for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 2e-5), {DType::bf16, 2e-2}}) {
        if (device.is_cpu() && dtype != DType::f32) continue;
        check_matches(
            {Tensor::randn({3, 256, size}, {dtype, device})},
            [&](List x) {
              return attention(x[0][0], x[0][1], x[0][2], causal.layout(block), options);
            },
            [&](List x) { return attention(x[0][0], x[0][1], x[0][2], causal); }, tolerance);
      }
    }
  }
}

DEVICE_TEST("grouped heads each have their own layout") {
  for (const auto& [queries, keys] : {std::pair(96, 96), {2, 400}}) {
    const Layout layout = random_layout({1, 6, queries, keys}, 16, 0.5);
    const Tensor owner = integers({0, 0, 0, 1, 1, 1});
    for (const auto& [dtype, tolerance] : {std::pair(DType::f32, 2e-5), {DType::bf16, 2e-2}}) {
      check_matches(
          {Tensor::randn({1, 6, queries, 16}, {dtype, device}),
           Tensor::randn({2, 1, 2, keys, 16}, {dtype, device})},
          [&](List x) { return attention(x[0], x[1][0], x[1][1], layout); },
          [&](List x) {
            const Tensor copies = index_select(x[1], 2, owner);
            return attention(x[0], copies[0], copies[1], layout);
          },
          tolerance);
    }
  }
}

DEVICE_TEST("padded queries give zeros, and their shared projection a finite gradient") {
  const Pattern pattern =
      Pattern::window(4, 2) & Pattern::padded(integers({2}).reshape({}).to(device), 4);
  const Tensor input = Tensor::randn({4, 16}, DType::f64);
  const auto projected = [&](List x) {
    return matmul(input.to(x[0].dtype()).to(x[0].device()), x[0] / 4);
  };
  check_matches(
      {Tensor::randn({16, 16}, device)},
      [&](List x) {
        const Tensor y = projected(x);
        Tensor out = attention(y, y, y, pattern);
        CHECK(max(abs(out.slice(0, 2, 4))).item<double>() == 0);
        return out;
      },
      [&](List x) {
        const Tensor y = projected(x);
        return matmul(softmax(masked_scores(y, y, pattern, 0.25, Tensor::zeros({}))), y);
      },
      2e-5);
}

DEVICE_TEST("a sparse result has the blocks that the pattern and v can reach") {
  const BlksprsTensor q = BlksprsTensor::randn(Layout::full({4, 8, 4}, 4), device);
  const BlksprsTensor k = BlksprsTensor::randn(Layout::full({2, 8, 4}, 4), device);
  const BlksprsTensor v =
      BlksprsTensor::randn(Layout::from_blocks({2, 8, 8}, 4, {{0, 1, 0}, {1, 0, 1}}), device);
  CHECK(numbers_of(attention(q, k, v, Pattern::causal(8)).layout().grid()) ==
        Numbers{0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 0, 1});
}

DEVICE_TEST("attention with options takes no keys, and no queries") {
  for (const auto& [queries, keys] : {std::pair(3, 0), {0, 3}}) {
    const Tensor q = Tensor::randn({2, queries, 4}, {DType::f32, device, true});
    const Tensor k = Tensor::randn({1, keys, 4}, device);
    const Tensor table = Tensor::randn({1, 4}, {DType::f32, device, true});
    const Options integer{DType::i64, device};
    const AttentionOptions options{
        .bias = Tensor::zeros({queries, keys}, device),
        .relative =
            RelativeEmbeddings{
                table, {{Tensor::zeros({queries}, integer), Tensor::zeros({keys}, integer)}}},
        .alibi_slopes = alibi_slopes(2, device)};
    const auto [out, log_sum_exp] =
        attention_with_log_sum_exp(q, k, k, Pattern::full(queries, keys), options);
    check_close(log_sum_exp, Tensor::full({2, queries}, -INFINITY));
    check_close(gradients(sum(out), {table})[0], Tensor::zeros({1, 4}));
    CHECK(attention_weights(q, k, Pattern::full(queries, keys), options).shape() ==
          Shape{2, queries, keys});
  }
}

TEST_CASE("backward notices a bias, a mask or slopes that were changed in place") {
  const Tensor x = Tensor::randn({8, 4}).set_requires_grad();
  const Tensor bias = Tensor::zeros({8, 8});
  const BlksprsTensor mask = BlksprsTensor::zeros(Layout::full({8, 8}, 4), DType::boolean);
  const Tensor slopes = alibi_slopes(1);
  for (Tensor changed : {bias, mask.values(), slopes}) {
    const Tensor out = sum(attention(x, x, x, Pattern::causal(8),
                                     {.bias = bias, .masked_out = mask, .alibi_slopes = slopes}));
    changed.fill_(0);
    CHECK_ERROR("changed in place", out.backward());
  }
}

TEST_CASE("ALiBi's slopes are those of its paper") {
  check_close(alibi_slopes(4), values({0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8}));
  check_close(alibi_slopes(6), values({0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-1, 0x1p-3}));
}

GPU_TEST("attention with every option is bit-identical in deterministic mode") {
  const Enabled deterministic(set_deterministic);
  const Device device = Device::cuda();
  const Tensor at = Tensor::arange(512, {DType::i64, device});
  const Pattern pattern = Pattern::global(at < 3) | Pattern::window(512, 200);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    std::vector<Tensor> x;
    for (const Shape& shape : {Shape{2, 4, 512, 64}, {2, 2, 2, 512, 64}, {512, 512}, {17, 64}, {4}})
      x.push_back((Tensor::randn(shape, {dtype, device}) / 8).set_requires_grad());
    const auto outputs = [&] {
      set_generator_state({});
      const Tensor out = attention(x[0], x[1][0], x[1][1], pattern,
                                   {.bias = x[2],
                                    .relative = RelativeEmbeddings{x[3], {{at, at, -8, 8}}},
                                    .dropout = 0.1,
                                    .alibi_slopes = x[4],
                                    .soft_cap = 5});
      std::vector<Tensor> all = gradients(out, x, out.detach());
      for (Tensor& y : all) y = y.flatten();
      return cat(all);
    };
    on_kernels(dtype == DType::f32 ? std::vector<KernelChoice>(1) : kScoreKernels, [&] {
      const Tensor first = outputs();
      for (int run = 0; run < 10; ++run) CHECK(same(outputs(), first));
    });
  }
}

GPU_TEST("the general kernels take more rows than the GPU holds at once") {
  const Pattern pattern = Pattern::window(300, 70);
  const auto f = [&](const Tensor& x, const Tensor& bias) {
    return attention(x[0], x[1].slice(1, 0, 1), x[2].slice(1, 0, 1), pattern,
                     {.bias = bias, .soft_cap = 4});
  };
  const Options options{DType::f16, Device::cuda()};
  for (const int size : {64, 128}) {
    on_kernels({{128}, {64}}, [&] {
      check_ok(check_against_reference(f, Tensor::randn({3, 40, 2, 300, size}, options),
                                       Tensor::randn({1, 2, 300, 300}, options)));
    });
  }
}
