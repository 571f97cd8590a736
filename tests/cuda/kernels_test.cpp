// The tensor-core kernels on inputs that wrap their rings and queues, and the choice among them.
#include "support/cuda_stream.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

Tensor halves(const Shape& shape) { return Tensor::randn(shape, {DType::bf16, Device::cuda()}); }

int differences(const Tensor& a, const Tensor& b) { return sum(a != b).item<int>(); }

auto attention_under(const Pattern& pattern) {
  return [pattern](const Tensor& qkv) { return attention(qkv[0], qkv[1], qkv[2], pattern); };
}

}  // namespace

GPU_TEST("every attention kernel takes more rows than the GPU holds at once") {
  const Pattern pattern =
      Pattern::window(400, 70) & Pattern::padded(Tensor::arange(70, DType::i64) * 5 + 55, 400);
  for (const int size : {64, 128}) {
    const Tensor qkv = halves({3, 70, 2, 400, size});
    on_kernels(kAttentionKernels,
               [&] { check_ok(check_against_reference(attention_under(pattern), qkv)); });
  }
}

GPU_TEST("grouped products take more tiles than the GPU holds at once") {
  const Tensor counts = (Tensor::rand({150}) * 200).to(DType::i64);
  const auto f = [](const Tensor& x, const Tensor& weights, const Tensor& own) {
    return grouped_matmul(x, weights, own);
  };
  on_kernels({{}, {0, true}}, [&] {
    check_ok(check_against_reference(f, halves({sum(counts).item<int64_t>(), 136}),
                                     halves({150, 136, 264}), counts.to(Device::cuda())));
  });
}

GPU_TEST("every attention kernel takes a few full rows and columns among short ones") {
  const Pattern pattern = Pattern::global(Tensor::arange(2100) == 700) |
                          Pattern(random_layout({1, 3, 2100, 2100}, 16, 0.002));
  for (const int size : {64, 96}) {
    const Tensor qkv = halves({3, 1, 3, 2100, size});
    on_kernels(kAttentionKernels,
               [&] { check_ok(check_against_reference(attention_under(pattern), qkv)); });
  }
}

// Each type and size is compiled apart, and a compiler can get one of them wrong.
GPU_TEST("every attention kernel keeps its operands over a long row, in each type and size") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const int size : {64, 128}) {
      for (const auto& [queries, keys] : {std::pair{70, 900}, {900, 70}}) {
        const auto f = [](const Tensor& q, const Tensor& kv) {
          return attention(q, kv[0], kv[1], Pattern::full(q.size(0), kv.size(1)));
        };
        const Tensor q = halves({queries, size}).to(dtype);
        const Tensor kv = halves({2, keys, size}).to(dtype);
        on_kernels(kAttentionKernels, [&] { check_ok(check_against_reference(f, q, kv)); });
      }
    }
  }
}

GPU_TEST("every attention kernel follows scores that rise by small steps and by large") {
  constexpr int64_t kLength = 600;
  const Tensor qkv = Tensor::randn({3, kLength, 64}, Device::cuda());
  qkv[0].slice(1, 0, 1).copy_(Tensor::randn({kLength, 1}, Device::cuda()) * 8);
  qkv[1].slice(1, 0, 1).copy_(Tensor::arange(kLength, Device::cuda()).unsqueeze(1) / 32);
  const auto f = [](const Tensor& x) {
    return attention_under(Pattern::causal(kLength))(x.detach());
  };
  for (const DType dtype : {DType::f16, DType::bf16}) {
    on_kernels(kAttentionKernels, [&] { check_ok(check_against_reference(f, qkv.to(dtype))); });
  }
}

GPU_TEST("no attention kernel lets a later token change a bit of an earlier result") {
  const Tensor qkv = halves({3, 2, 300, 64}) * 2;
  const Tensor changed = cat({qkv.slice(2, 0, 203), halves({3, 2, 97, 64}) * 8}, 2);
  const auto check = [&](const AttentionOptions& options) {
    const auto earlier = [&](const Tensor& x) {
      return attention(x[0], x[1], x[2], Pattern::causal(300), options).slice(1, 0, 203);
    };
    CHECK(differences(earlier(qkv), earlier(changed)) == 0);
  };
  on_kernels(kAttentionKernels, [&] { check({}); });
  on_kernels({{128}}, [&] { check({.soft_cap = 50}); });
}

GPU_TEST("attention's heaviest dropout does not overflow f16") {
  const Options options{DType::f16, Device::cuda()};
  const Tensor ones = Tensor::ones({1024, 1}, options);
  const Tensor k = cat({Tensor::zeros({64, 1}, options), Tensor::full({960, 1}, 2.5, options)}, 0);
  const Tensor out = attention(ones, k, ones, Pattern::full(1024, 1024), {.dropout = 0.9999});
  CHECK(mean(out.to(DType::f32)).item<double>() == doctest::Approx(1).epsilon(0.25));
}

GPU_TEST("deep products take more strips than the GPU holds at once") {
  const Tensor a = halves({36, 256, 2100});
  const Tensor b = halves({2100, 500});
  for (const int size : {16, 128}) {
    const Layout out = random_layout({36, 256, 500}, size, size == 16 ? 0.1 : 0.8);
    const auto f = [&](const Tensor& x, const Tensor& y) { return matmul(x, y, out); };
    on_kernels({{256}}, [&] {
      check_ok(check_against_reference(f, a, b));
      const Enabled deterministic(set_deterministic);
      const Tensor first = f(a, b).values();
      for (int run = 0; run < 5; ++run) CHECK(differences(f(a, b).values(), first) == 0);
    });
  }
}

GPU_TEST("products take full rows and columns among nearly empty ones") {
  for (const int size : {16, 32, 64, 128}) {
    const Layout cross = Pattern::global(Tensor::arange(1100) == 300).layout(size);
    const auto a = BlksprsTensor::randn(cross | random_layout({1100, 1100}, size, 0.02),
                                        {DType::f16, Device::cuda()});
    const auto f = [](const BlksprsTensor& x, const Tensor& y) { return matmul(matmul(x, y), x); };
    const auto g = [](const BlksprsTensor& x) { return matmul(x, x); };
    const Tensor b = Tensor::randn({1100, 1100}, a.values().options()) / 32;
    on_kernels(kProductKernels, [&] { check_ok(check_against_reference(f, a, b)); });
    const TileGuard by_blocks(size);
    check_ok(check_against_reference(g, a));
  }
}

GPU_TEST("a narrow layer's products take more rows than the GPU holds at once") {
  const Options options{DType::f16, Device::cuda()};
  for (const int64_t width : {200, 448}) {
    const auto f = [](const Tensor& x, const Tensor& up, const Tensor& bias, const Tensor& down) {
      return gelu_mlp(x, {up, bias}, {down});
    };
    check_ok(check_against_reference(
        f, Tensor::randn({4100, width}, options), Tensor::randn({1800, width}, options) * 0.1,
        Tensor::randn({1800}, options), Tensor::randn({width, 1800}, options) * 0.03));
  }
}

GPU_TEST("GELU inside a product is right to f16's last bit, far into its tails") {
  const Tensor h =
      cat({(Tensor::arange(1024) - 512) / 64, values({-6e4, -40, 40, 6e4}).to(DType::f32)})
          .reshape({-1, 1});
  const Tensor first = Tensor::arange(8) == 0;
  const auto outputs = [&](Options options) {
    const auto placed = [&](const Tensor& x) { return x.to(options.device).to(options.dtype); };
    const Tensor x = placed(h).set_requires_grad();
    const Tensor y = gelu_mlp(x, {placed(first.unsqueeze(1))}, {placed(first.unsqueeze(0))});
    return cat({y.detach(), gradients(sum(y), {x})[0]}).to(Device::cpu()).to(DType::f64);
  };
  const Tensor expected = outputs({DType::f64});
  const Tensor error = abs(outputs({DType::f16, Device::cuda()}) - expected);
  CHECK(max(error - abs(expected) * 0x1p-10).item<double>() < 5e-7);
}

GPU_TEST("a batch of products may be longer than a grid") {
  const auto f = [](const Tensor& a, const Tensor& b) { return matmul(a, b); };
  check_ok(check_against_reference(f, Tensor::randn({70'000, 2, 3}, Device::cuda()),
                                   Tensor::randn({70'000, 3, 4}, Device::cuda())));
}

GPU_TEST("kernels on two streams do not take each other's rows") {
  const auto attend = attention_under(Pattern::causal(1000));
  const Tensor qkv = halves({3, 40, 1000, 64});
  const TileGuard tile(64);
  const Tensor expected = attend(qkv);
  synchronize();
  const std::array<Stream, 2> streams;
  std::vector<Tensor> results;
  for (int call = 0; call < 8; ++call) {
    const StreamGuard guard(streams.at(call % 2));
    if (call < 2) streams.at(call).stall();
    results.push_back(attend(qkv));
  }
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  for (const Tensor& result : results) CHECK(differences(result, expected) == 0);
}

GPU_TEST("kernels are timed once, and only where that is allowed") {
  const Stream stream;
  const StreamGuard guard(stream);
  // No other test has these extents.
  const Tensor qkv = halves({3, 23, 3001, 128});
  const Tensor out = halves({23, 3001, 128});
  const auto call = [&] { attention_into(out, qkv[0], qkv[1], qkv[2], Pattern::causal(3001)); };
  const auto waits = [&] {
    stream.stall();
    call();
    const bool waited = !stream.is_stalled();
    synchronize();
    return waited;
  };
  set_autotuning(false);
  call();  // plans, and fills the stream's pool
  const Tensor expected = out + 0;
  CHECK_FALSE(waits());
  set_autotuning(true);
  {
    const Enabled deterministic(set_deterministic);
    CHECK_FALSE(waits());
  }

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) == cudaSuccess);
  call();
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
  for (int round = 0; round < 2; ++round) {
    Tensor(out).fill_(0);
    CHECK(cudaGraphLaunch(replay, stream) == cudaSuccess);
    CHECK(differences(out, expected) == 0);
  }
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);

  CHECK(waits());
  CHECK_FALSE(waits());
  check_close(out, expected, 2e-2);
}
