// What a graph cannot replay, and its streams and memory. Built only with CUDA.
#include "support/cuda_stream.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

using Inputs = std::vector<Tensor>;

CapturedStep step_of(const std::function<void()>& body) {
  return CapturedStep([body](const Inputs&) {
    body();
    return Tensor();
  });
}

void check_refused(const std::string& reason, const std::function<void()>& body) {
  CapturedStep step = step_of(body);
  step();
  CHECK_ERROR(reason, step());
  CHECK(sum(Tensor::ones({3}, Device::cuda())).item<int>() == 3);
}

struct OwnOptimizer : nn::Optimizer {
  OwnOptimizer() : Optimizer(1, 0) {}
  void update(const std::vector<Entry*>& entries) override {
    for (Entry* entry : entries) entry->parameter -= learning_rate() * entry->parameter.grad();
  }
};

}  // namespace

GPU_TEST("what a graph cannot replay is refused") {
  const Device device = Device::cuda();
  Tensor x = Tensor::ones({1, 4, 8}, device);
  Tensor host = Tensor::ones({4});
  check_refused("waits for the GPU", [&] { sum(x).item<float>(); });
  check_refused("waits for the GPU", [&] { synchronize(); });
  check_refused("an upload", [&] { Tensor::from_vector({1}, {1}, device); });
  check_refused("an upload", [&] { attention(x, x, x, Pattern::documents({1, 3})); });
  check_refused("tensor on the CPU", [&] { host += 1; });
  check_refused("tensor on the CPU", [&] { return host.to(device); });
  check_refused("draw on the CPU", [&] { Tensor::rand({1}); });
  check_refused("set the generator", [&] { manual_seed(1); });
  check_refused("has been replaced", [&] { x = x + 1; });
  CHECK_ERROR("from a failed capture", x + 1);

  x = Tensor::ones({1, 4, 8}, device);
  nn::SGD optimizer({});
  OwnOptimizer own;
  nn::KeyValueCache cache;
  CapturedStep inner = step_of([] {});
  const Stream other;
  check_refused("set it before each call", [&] { optimizer.set_learning_rate(1); });
  check_refused("not made with Capturable::yes", [&] { own.step(); });
  check_refused("its length changes", [&] { cache.append(x, x); });
  check_refused("do not nest", [&] { inner(); });
  check_refused("another stream", [&] {
    const StreamGuard guard(other);
    exp(x);
  });
}

GPU_TEST("a replay that would be wrong is refused, and changes nothing") {
  nn::Linear layer(4, 4);
  layer.to(Device::cuda());
  Tensor x = Tensor::ones({4}, Device::cuda());
  nn::SGD optimizer(layer.parameters());
  CapturedStep backward = step_of([&] { sum(layer(x)).backward(); });
  CapturedStep update = step_of([&] { optimizer.step(); });
  for (int call = 0; call < 3; ++call) {
    backward();
    update();
  }
  const Numbers weights = numbers_of(layer.weight);
  {
    const Autocast precision(DType::bf16);
    CHECK_ERROR("settings of the capture", backward());
  }
  optimizer.zero_grad();
  CHECK_ERROR("has none now", update());
  backward();
  x = Tensor::zeros({4}, Device::cuda());
  CHECK_ERROR("shape [4] that the step uses has been replaced", backward());
  layer.bias.set_requires_grad(false);
  CHECK_ERROR("frozen", update());
  CHECK(numbers_of(layer.weight) == weights);
}

GPU_TEST("a replay reports a bad index at the next read") {
  const Tensor table = Tensor::ones({3, 2}, Device::cuda());
  CapturedStep step([&](const Inputs& ids) { return sum(embedding(table, ids[0])); });
  for (int call = 0; call < 3; ++call) CHECK(step({integers({0, 2})}).item<int>() == 4);
  CHECK_ERROR("got 3 at position 1", step({integers({0, 3})}).item<int>());
}

GPU_TEST("replays never wait, on any stream, and take a caller's own work along") {
  const Stream first;
  const Stream second;
  Tensor total = Tensor::zeros({1000}, Device::cuda());
  CapturedStep step([&](const Inputs& x) {
    const Tensor copy = Tensor::empty({1000}, Device::cuda());
    REQUIRE(cudaMemcpyAsync(copy.data<void>(), x[0].data<void>(), 4000, cudaMemcpyDeviceToDevice,
                            current_stream()) == cudaSuccess);
    return (total *= 2) += copy;
  });
  const Tensor ones = Tensor::ones({1000}, Device::cuda());
  const auto call_on = [&](cudaStream_t stream) {
    const StreamGuard guard(stream);
    return step({ones});
  };
  synchronize();
  for (int call = 0; call < 3; ++call) call_on(first);
  call_on(second);
  first.stall();
  call_on(first);
  const Tensor last = call_on(second);
  CHECK(first.is_stalled());
  const StreamGuard guard(second);
  CHECK(sum(last).item<int>() == 63'000);
}

GPU_TEST("a graph reuses its first call's memory, keeps it to itself, and gives it back") {
  empty_cache();
  const size_t before = memory_stats().reserved;
  {
    CapturedStep step(
        [](const Inputs&) { return sum(Tensor::ones({1 << 25}, Device::cuda()) + 1); });
    step();
    const size_t plain = memory_stats().reserved;
    step();
    CHECK(memory_stats().reserved < plain + (1 << 20));
    const Tensor other = Tensor::zeros({1 << 25}, Device::cuda());
    empty_cache();
    CHECK(step().item<int>() == 1 << 26);
    CHECK(sum(other).item<int>() == 0);
  }
  empty_cache();
  CHECK(memory_stats().reserved == before);
}

GPU_TEST("threads capture and replay their own steps at once") {
  std::array<double, 4> totals{};
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (double& total : totals) {
    threads.emplace_back([&total] {
      for (int round = 0; round < 10; ++round) {
        CapturedStep step([](const Inputs& x) { return sum(matmul(x[0], x[0])); });
        for (int call = 0; call < 4; ++call) total += step({Tensor::ones({64, 64})}).item<double>();
        empty_cache();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const double total : totals) CHECK(total == 40 * 64 * 64 * 64);
}
