// Each way in which the CUDA kernels lay out head sizes, types and groups of heads.
#include "ops/attention/passes.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

constexpr int64_t kQueries = 270;
constexpr int64_t kKeys = 460;

/// Four heads over two, and rows of several tiles. The last query and the last keys take no part.
AttentionCall call_with(int64_t size, int64_t value_size, int64_t queries = kQueries) {
  const Pattern padded =
      Pattern::padded(integers({1}) * (queries - 1), integers({kKeys - 140}), queries, kKeys);
  return {exact_normal({4, queries, size}), exact_normal({2, kKeys, size}),
          exact_normal({2, kKeys, value_size}), exact_normal({4, queries, value_size}),
          Pattern::causal(queries, kKeys) & padded};
}

void check_on(const std::vector<KernelChoice>& choices, const AttentionCall& call, DType dtype) {
  INFO("q ", call.q.shape(), " and v ", call.v.shape(), " in ", dtype);
  const Passes expected = run(call);
  on_kernels(choices, [&] { check_near(run(call, {dtype, Device::cuda()}), expected, dtype); });
}

void check_sizes(std::initializer_list<std::pair<int, int>> sizes) {
  for (const auto& [size, value_size] : sizes)
    check_on({{128}, {128, false, true}, {64}}, call_with(size, value_size), DType::bf16);
}

}  // namespace

GPU_TEST("attention takes heads that end inside a panel") { check_sizes({{80, 112}, {96, 48}}); }
GPU_TEST("attention takes values that are wider than keys") { check_sizes({{40, 96}, {64, 256}}); }
GPU_TEST("attention takes dk beside dv up to 320 columns") {
  check_sizes({{160, 160}, {192, 128}});
}
GPU_TEST("attention takes dk and dv apart") { check_sizes({{208, 176}, {256, 256}}); }
GPU_TEST("attention takes results in parts") { check_sizes({{320, 264}}); }

GPU_TEST("attention takes keys of 576 with values of 512, on every family") {
  check_on({{}, {0, true}}, call_with(576, 512), DType::bf16);
}

GPU_TEST("attention on wide heads takes a bias and dropout") {
  for (const auto& [size, value_size] : {std::pair(192, 128), {576, 512}}) {
    AttentionCall call = call_with(size, value_size);
    call.bias = exact_normal({kQueries, kKeys});
    call.options.dropout = 0.2;
    check_on({{}}, call, DType::f16);
  }
}

GPU_TEST("decoding takes keys of 576 with values of 512") {
  for (const DType dtype : {DType::bf16, DType::f32}) check_on({{}}, call_with(576, 512, 3), dtype);
}

GPU_TEST("f32 and f64 take every head size") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const auto& [size, value_size] : {std::pair(33, 70), {128, 128}, {576, 512}})
      check_on({{}}, call_with(size, value_size), dtype);
  }
}

GPU_TEST("f32 keeps its tolerance over long rows and large scores, and TF32 its own") {
  const auto f = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    return attention(q, k, v, Pattern::full(q.size(0), k.size(0)));
  };
  const auto error_of = [&](int64_t keys, double spread) {
    manual_seed(1);
    const Device device = Device::cuda();
    // Values of one sign show sums that are rounded one way.
    const CheckReport report = check_against_reference(f, Tensor::randn({70, 64}, device) * spread,
                                                       Tensor::randn({keys, 64}, device),
                                                       Tensor::randn({keys, 64}, device) + 1);
    check_ok(report);
    return report.max_error;
  };
  error_of(50000, 1);
  error_of(500, 10);
  const double exact = error_of(500, 1);
  const Enabled tf32(set_tf32);
  CHECK(error_of(500, 1) > 10 * exact);
}

GPU_TEST("grouped heads hold one sum of dk and dv for each group") {
  const Options options{DType::bf16, Device::cuda(), true};
  const Tensor q = Tensor::randn({32, 2048, 64}, options);
  const Tensor kv = Tensor::randn({1, 65536, 64}, options);
  const Pattern pattern = Pattern::window(65536, 64).last_queries(2048);
  const Tensor dout = Tensor::randn(q.shape(), q.detach().options());
  for (const bool deterministic : {false, true}) {
    on_kernels({{0, false, deterministic}}, [&] {
      const Tensor out = attention(q, kv, kv, pattern);
      empty_cache();
      const size_t before = memory_stats().reserved;
      reset_peak_memory();
      gradients(out, {q, kv}, dout);
      // A dk and a dv for each head would take 512 MiB.
      CHECK(memory_stats().peak_reserved - before < size_t{160} << 20);
    });
  }
}

GPU_TEST("grouped heads that take turns repeat bit for bit, on every kernel") {
  constexpr int64_t kLong = 30000;  // so that seven heads need more than one turn
  const Options options{DType::bf16, Device::cuda(), true};
  const Tensor q = Tensor::randn({7, 300, 64}, options);
  const Tensor kv = Tensor::randn({1, kLong, 64}, options);
  const auto f = [](const Tensor& x, const Tensor& y) {
    return attention(x, y, y * 2, Pattern::window(kLong, 200).last_queries(300));
  };
  const Enabled deterministic(set_deterministic);
  on_kernels({{256}, {128}, {32, true}}, [&] {
    const auto dkv = [&] { return gradients(f(q, kv), {kv}, q.detach())[0]; };
    const Tensor first = dkv();
    for (int again = 0; again < 5; ++again) CHECK(same(dkv(), first));
    check_ok(check_against_reference(f, q, kv));
  });
}
