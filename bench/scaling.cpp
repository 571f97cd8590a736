// What ten times the work costs each family of ops, forward and backward: in time, and in memory.
#include <chrono>

#include "support.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace blksprs;

/// Makes the inputs for a length, and returns the op on them.
using Case = std::function<std::function<Tensor()>(int64_t length)>;

Tensor learned(const Shape& shape) {
  return Tensor::randn(shape, {DType::bf16, Device::cuda(), true});
}

/// Eight blocks of 64 in each block row, so that the work is linear in the length.
BlksprsTensor learned_sparse(int64_t length) {
  return BlksprsTensor::randn(Layout::random({8, length, length}, 8, 64, 1),
                              {DType::bf16, Device::cuda(), true});
}

/// Scattered blocks depend on what stays in L2, so they get a second, longer start.
constexpr int64_t kLong = 131072;

struct Cost {
  /// By the wall clock, with all planning and tuning.
  double first_ms;
  double ms;
  double bytes;
};

Cost cost_of(const Case& make, int64_t length) {
  empty_cache();
  reset_peak_memory();
  const size_t before = memory_stats().reserved;
  const auto op = make(length);
  const auto call = [&] {
    const Tensor y = op();
    y.backward(y.detach());
  };
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  call();
  synchronize();
  const std::chrono::duration<double, std::milli> first = std::chrono::steady_clock::now() - start;
  const auto bytes = static_cast<double>(memory_stats().peak_reserved - before);
  return {first.count(), benchmark(call, {.rounds = 5}), bytes};
}

Workload scaling(const std::string& family, const Case& make, int64_t length = 16384) {
  return {"scaling/" + family, [=](const std::string& name) {
            cost_of(make, length / 2);  // loads the kernels
            const Cost usual = cost_of(make, length);
            const Cost tenfold = cost_of(make, 10 * length);
            return line_of(Form::text, name,
                           {{"fwd_bwd_ms", usual.ms},
                            {"time_ratio", tenfold.ms / usual.ms, 1},
                            {"first_call_ratio", tenfold.first_ms / usual.first_ms, 1},
                            {"memory_ratio", tenfold.bytes / usual.bytes, 1}});
          }};
}

Case attending(const std::function<Pattern(int64_t)>& pattern_for, int64_t heads = 16) {
  return [=](int64_t length) {
    const Shape shape{1, heads, length, 64};
    return [=, q = learned(shape), k = learned(shape), v = learned(shape)] {
      return attention(q, k, v, pattern_for(length));
    };
  };
}

Case on_dense(const std::function<Tensor(const Tensor&)>& op) {
  return [=](int64_t length) { return [=, x = learned({length, 4096})] { return op(x); }; };
}

Case on_sparse(const std::function<BlksprsTensor(const BlksprsTensor&)>& op) {
  return [=](int64_t length) { return [=, x = learned_sparse(length)] { return op(x).values(); }; };
}

Pattern random_blocks(int64_t length) { return Pattern::random_blocks(length, 16, 64, 1); }

Pattern fresh_segments(int64_t length) {
  return Pattern::segments((Tensor::arange(length, Device::cuda()) / 1000).to(DType::i32));
}

Pattern fresh_function(int64_t length) {
  return Pattern::from_function(
      {length, length}, [](const auto& p) { return (p.key <= p.query) & (p.query - p.key < 512); });
}

std::function<Tensor()> sparse_times_dense(int64_t length) {
  return [a = learned_sparse(length), b = learned({8, length, 256})] { return matmul(a, b); };
}

std::function<Tensor()> sparse_gather(int64_t length) {
  const BlksprsTensor x = learned_sparse(length);
  const Tensor columns = x.layout().coordinates(x.device()).slice(1, 2, 3).unsqueeze(1) * 64;
  const Tensor places = columns + Tensor::rand(x.values().shape(), x.device()) * 63;
  return [x, index = BlksprsTensor(x.layout(), places.to(DType::i32))] {
    return gather(x, -1, index).values();
  };
}

std::function<Tensor()> transformer_block(int64_t length) {
  const auto block = std::make_shared<nn::TransformerBlock>(384, 6);
  block->to(Device::cuda());
  return [=, x = learned({2, length, 384})] {
    const Autocast precision(DType::bf16);
    return (*block)(x, Pattern::window(length, 512));
  };
}

}  // namespace

std::vector<Workload> scaling_workloads() {
  return {
      scaling("window", attending([](int64_t n) { return Pattern::window(n, 1024); })),
      scaling("random-blocks", attending(random_blocks)),
      scaling("random-blocks-long", attending(random_blocks), kLong),
      scaling("fresh-segments", attending(fresh_segments)),
      // With one head, so that planning shows.
      scaling("fresh-function-long", attending(fresh_function, 1), kLong),
      scaling("sparse-product", sparse_times_dense),
      scaling("sparse-product-long", sparse_times_dense, kLong),
      scaling("sparse-softmax", on_sparse([](const auto& x) { return softmax(x); })),
      scaling("sparse-rearrange",
              on_sparse([](const auto& x) { return adapt_layout(transpose(x), 32); })),
      scaling("sparse-gather", sparse_gather),
      scaling("dense-rows", on_dense([](const Tensor& x) { return softmax(gelu(layer_norm(x))); })),
      scaling("dense-sort", on_dense([](const Tensor& x) { return cumsum(topk(x, 64).values); })),
      scaling("transformer-block", transformer_block)};
}

}  // namespace bench
