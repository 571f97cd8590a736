// Calls whose work CUDA shares out in other ways than a block for each row of tiles.
#include <cfloat>

#include "core/pattern/strands.hpp"
#include "ops/attention/passes.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

constexpr int64_t kLong = 3500;

bool launches(const std::string& kernel, const std::function<void()>& call) {
  const Profiler profiler(Device::cuda());
  call();
  return std::ranges::any_of(profiler.kernels(), [&](const KernelProfile& launched) {
    return launched.name.starts_with(kernel);
  });
}

void check_on_gpu(const AttentionCall& call, const Passes& expected,
                  const std::vector<DType>& types = {DType::bf16, DType::f32}) {
  on_every_path(
      call, Device::cuda(),
      [&](const Passes& got, DType dtype) { check_near(got, expected, dtype); }, types);
}

void check_strands(const AttentionCall& call, const std::vector<DType>& types) {
  REQUIRE(!bundles_of(call.pattern, call.q.dim() - 2).empty());
  const Passes expected = run(call);
  for (const DType dtype : types) check_near(run(call, {dtype, Device::cuda()}), expected, dtype);
}

}  // namespace

GPU_TEST("splits: few queries over many keys, and many over few") {
  for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>(90, kLong), {kLong, 90}}) {
    for (const int64_t kv_heads : {2, 1}) {
      const Pattern pattern =
          queries < keys ? Pattern::causal(queries, keys) : Pattern::full(queries, keys);
      AttentionCall call = normal_call({2, 2, queries, 64}, {2, kv_heads, keys, 64}, pattern);
      check_on_gpu(call, run(call), {DType::bf16, DType::f32, DType::f64});
      const auto on_gpu = [&] { run(call, {DType::f32, Device::cuda()}); };
      CHECK(launches("attention_gradient_sums", on_gpu));
      CHECK(launches("attention_merge_splits", on_gpu) == (queries < keys));
    }
  }
}

GPU_TEST("splits: wide heads, sinks and dropout repeat bit for bit") {
  const Options options{DType::bf16, Device::cuda(), true};
  const Tensor sinks = Tensor::randn({2}, {DType::f32, Device::cuda(), true});
  const Enabled deterministic(set_deterministic);
  for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>(70, kLong), {kLong, 70}}) {
    const Tensor q = Tensor::randn({2, queries, 256}, options);
    const Tensor kv = Tensor::randn({1, keys, 256}, options);
    const auto f = [](const Tensor& x, const Tensor& y, const Tensor& z) {
      set_generator_state({});
      return attention(x, y, y, Pattern::full(x.size(1), y.size(1)), {.dropout = 0.1, .sinks = z});
    };
    const auto all = [&] { return in_one_vector(gradients(f(q, kv, sinks), {q, kv}, q.detach())); };
    const Tensor first = all();
    for (int again = 0; again < 3; ++again) CHECK(same(all(), first));
    check_ok(check_against_reference(f, q, kv, sinks));
  }
}

GPU_TEST("splits: hidden NaN, and splits that are masked or empty") {
  const Tensor at = Tensor::arange(kLong);
  const Pattern used = Pattern::padded(integers({65}), integers({kLong - 300}), 70, kLong);
  const AttentionCall clean = normal_call({1, 2, 70, 64}, {1, 2, kLong, 64}, used);
  AttentionCall call = clean;
  call.v = where(at.unsqueeze(1) >= kLong - 300, NAN, call.v);
  check_on_gpu(call, run(clean));

  call = clean;
  call.bias = exact_normal({1, kLong});
  AttentionCall hidden = call;
  hidden.pattern = used & Pattern::from_mask((at >= 2000).expand({70, kLong}));
  const Passes expected = run(hidden);
  for (const double mask : {-1e9, -double{FLT_MAX}}) {
    AttentionCall masked = call;
    masked.bias = where(at < 2000, mask, call.bias);
    check_on_gpu(masked, expected);
  }
}

GPU_TEST("joined groups: a task takes its keys in every head that shares them") {
  AttentionCall call = normal_call({2, 6, 70, 128}, {2, 2, 2300, 128}, Pattern::causal(70, 2300));
  for (const double dropout : {0.0, 0.2}) {
    call.options.dropout = dropout;
    const Passes expected = run(call);
    on_kernels({{128}, {128, false, true}, {64}}, [&] {
      check_near(run(call, {DType::bf16, Device::cuda()}), expected, DType::bf16);
    });
  }
  const TileGuard tile(128);
  CHECK(!launches("attention_gradient_sums", [&] { run(call, {DType::bf16, Device::cuda()}); }));
}

GPU_TEST("spare warps prepare and round the heads of a long backward") {
  constexpr int64_t kLength = 7000;
  for (const int64_t size : {64, 128}) {
    const Options options{DType::bf16, Device::cuda(), true};
    const Tensor qkv = Tensor::randn({3, 20, kLength, size}, options);
    const Tensor dout = Tensor::randn({20, kLength, size}, qkv.detach().options());
    dout[5].slice(0, 10, 11) = NAN;
    const auto dq = [&](bool in_two_passes) {
      Tensor found;
      on_kernels({{128, false, in_two_passes}}, [&] {
        const Tensor q = qkv[0];
        found = gradients(attention(q, qkv[1], qkv[2], Pattern::causal(kLength)), {q}, dout)[0];
      });
      return found.to(DType::f32);
    };
    const Tensor expected = dq(true);
    REQUIRE(sum(isnan(expected)).item<int>() == size);
    for (int again = 0; again < 3; ++again) {
      const Tensor got = dq(false);
      CHECK(same(isnan(got), isnan(expected)));
      // Each row on its own, so that one which is lost shows.
      const auto norms = [](const Tensor& x) { return sqrt(sum(where(isnan(x), 0, x * x), -1)); };
      CHECK(
          max(norms(got - expected) - tolerance_of(DType::bf16) * norms(expected)).item<double>() <=
          1e-4);
    }
  }
}

GPU_TEST("strands: any length, grouping, order in memory and sequence pattern") {
  for (const auto& [queries, keys] :
       {std::pair<int64_t, int64_t>(1024, 1024), {1003, 1003}, {610, 1003}, {3, 2500}}) {
    const Pattern dilated = Pattern::dilated_window(keys, 300, 8);
    const Pattern padded = Pattern::padded(integers({0, -250}) + keys, keys);
    for (const Pattern& pattern : {dilated, dilated & padded}) {
      AttentionCall call =
          normal_call({2, 4, queries, 64}, {2, 2, keys, 64}, pattern.last_queries(queries));
      check_strands(call, {DType::bf16, DType::f32});
    }
  }
  const Tensor ids = (Tensor::arange(1001, Device::cuda()) / 700).to(DType::i32);
  const auto by_tokens = [&](const Tensor& qkv) {
    const std::vector<Tensor> parts = unbind(qkv.permute({2, 0, 3, 1, 4}));
    const auto [out, totals] = attention_with_log_sum_exp(
        parts[0], parts[1], parts[2],
        Pattern::dilated_band(1001, 90, 50, 6) & Pattern::segments(ids.to(qkv.device())));
    return out * totals.unsqueeze(-1).to(out.dtype());
  };
  check_ok(check_against_reference(
      by_tokens, Tensor::randn({2, 1001, 3, 2, 64}, {DType::bf16, Device::cuda()})));
}

GPU_TEST("strands: a score sees the tokens' own places, and all that it looks up learns") {
  constexpr int64_t kLength = 901;
  const Pattern pattern = Pattern::dilated_window(kLength, 200, 5).last_queries(803);
  AttentionCall call = normal_call({2, 2, 803, 64}, {2, 2, kLength, 64}, pattern);
  call.bias = exact_normal({2, 1, 803, kLength});
  check_strands(call, {DType::bf16});

  const auto f = [&](const Tensor& x, const Tensor& gate, const Tensor& table,
                     const Tensor& sinks) {
    const auto score = [&](const AttentionPair& p) {
      return p.score + lookup(gate, p.batch, p.head, p.key) +
             lookup(table, p.head, floor_divide(p.position - p.key, 100));
    };
    return attention(x.slice(2, kLength - 803, kLength), x, x, pattern,
                     {.score = score, .sinks = sinks});
  };
  const Device device = Device::cuda();
  check_ok(check_against_reference(f, Tensor::randn({2, 3, kLength, 64}, {DType::f16, device}) / 2,
                                   Tensor::randn({2, 3, kLength}, device),
                                   Tensor::randn({3, 10}, device), Tensor::randn({3}, device)));
}

GPU_TEST("strands: a captured step takes them") {
  const Tensor x = Tensor::randn({2, 1001, 64}, {DType::bf16, Device::cuda()});
  const Pattern pattern = Pattern::dilated_window(1001, 200, 6) & Pattern::documents({800, 201});
  CapturedStep step([&](const std::vector<Tensor>& in) { return attention(in[0], x, x, pattern); });
  for (int n = 1; n < 5; ++n) CHECK(same(step({x * n}), attention(x * n, x, x, pattern)));
}
