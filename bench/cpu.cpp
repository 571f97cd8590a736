// What a user without a GPU waits for, and the host's cost of one op.
#include <algorithm>

#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

std::string time_window(const std::string& name) {
  constexpr int64_t kLength = 8192;
  constexpr int64_t kWindow = 512;
  const Shape shape{1, 4, kLength, 64};
  const auto learned = [&] { return Tensor::randn(shape, {.requires_grad = true}); };
  const std::vector qkv{learned(), learned(), learned()};
  const Tensor dout = Tensor::randn(shape);
  const Pattern pattern = Pattern::window(kLength, kWindow);
  const auto attend = [&] { return attention(qkv[0], qkv[1], qkv[2], pattern); };

  // The last query of each head, against the definition in f64.
  const auto last = [](const Tensor& x, int64_t rows) {
    return exact_copy(x.slice(2, kLength - rows, kLength));
  };
  const Tensor scores = matmul(last(qkv[0], 1), last(qkv[1], kWindow).transpose(2, 3)) / 8;
  verify_close(name, last(attend(), 1), matmul(softmax(scores), last(qkv[2], kWindow)), 2e-5);

  const BenchmarkOptions wall_clock{.device = Device::cpu()};
  const int64_t pairs = kLength * kWindow - kWindow * (kWindow - 1) / 2;
  return Times{time_forward(attend, wall_clock),
               benchmark([&] { gradients(attend(), qkv, dout); }, wall_clock),
               4 * shape[1] * pairs * shape[3]}
      .as_json(name);
}

/// Ops on 16 numbers, each with its graph node. On CUDA this is the time to enqueue them.
std::string time_small_ops(const std::string& name, Device device) {
  constexpr int kCalls = 200;  // fewer than fill CUDA's queue
  const Tensor x = Tensor::randn({4, 4}, {.device = device, .requires_grad = true});
  const auto microseconds = [&](const char* figure, const std::function<Tensor()>& op) {
    std::vector<double> times(101);
    for (double& time : times) {
      synchronize(device);
      const auto calls = [&] {
        for (int call = 0; call < kCalls; ++call) op();
      };
      time = benchmark(calls, {.device = Device::cpu(), .warm_up = 0, .rounds = 1});
    }
    std::sort(times.begin(), times.end());
    return Figure{figure, 1000 * times[times.size() / 2] / kCalls, 2};
  };
  return line_of(
      Form::text, name,
      {microseconds("add_us", [&] { return x + x; }),
       microseconds("multiply_us", [&] { return x * x; }),
       microseconds("gelu_us", [&] { return gelu(x); }),
       microseconds("fuse_us",
                    [&] { return fuse([](auto a, auto b) { return silu(a) * b; }, x, x); }),
       microseconds("sum_us", [&] { return sum(x); }),
       microseconds("softmax_us", [&] { return softmax(x); }),
       microseconds("matmul_us", [&] { return matmul(x, x); }),
       microseconds("transpose_us", [&] { return x.transpose(0, 1); })});
}

}  // namespace

std::vector<Workload> cpu_workloads() {
  return {
      {"cpu/window", time_window, Needs::cpu},
      {"host/cpu", [](const std::string& name) { return time_small_ops(name, Device::cpu()); },
       Needs::cpu},
      {"host/cuda", [](const std::string& name) { return time_small_ops(name, Device::cuda()); }}};
}

}  // namespace bench
