// Sizes and strides at which the dense ops take other kernels than on the op table's small inputs.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

Tensor on_gpu(const Shape& shape, DType dtype = DType::bf16) {
  return Tensor::randn(shape, {dtype, Device::cuda()});
}
Tensor below(int64_t bound, const Shape& shape) {
  return (Tensor::rand(shape, {DType::f64, Device::cuda()}) * bound).to(DType::i64);
}

template <class F, class... Inputs>
void check_op(F f, const Inputs&... inputs) {
  INFO(to_string(std::get<0>(std::tie(inputs...)).shape()));
  check_ok(check_against_reference(f, inputs...));
}

/// For an op whose result is exact.
template <class F>
void check_same(F f, const Tensor& x) {
  INFO(to_string(x.shape()), " in ", x.dtype());
  CHECK(same(f(x).to(Device::cpu()), f(x.to(Device::cpu()))));
}

}  // namespace

GPU_TEST(
    "large elementwise ops take odd sizes, broadcasting, and misaligned and transposed memory") {
  const Tensor x = on_gpu({519, 521});
  const auto product = [](const Tensor& a, const Tensor& b) { return gelu(a) * b; };
  check_op(product, x, on_gpu({521}, DType::f32));
  check_op(product, x.transpose(0, 1), x.flatten().slice(0, 1, 520));
  check_op(product, on_gpu({9, 10000, 3}, DType::f32).transpose(1, 2),
           on_gpu({10000, 3}, DType::f64).transpose(0, 1));
  check_op(product, on_gpu({5, 60000}).transpose(0, 1), on_gpu({5}));
  check_op([](const Tensor& a) { return tril(flip(a, 1), 7); }, x);
  check_op(product, x.flatten().slice(0, 3, 270000), x.flatten().slice(0, 0, 269997));
  check_op(product, on_gpu({90000, 3}, DType::f64), on_gpu({90000, 1}, DType::f16));
  check_same([](const Tensor& a) { return where(a > 0.5, a.to(DType::i32) * 3, -1); }, x);
  check_same([](const Tensor& a) { return cat({a.slice(1, 1, 520), a}, 1); }, on_gpu({2100, 521}));
  check_same(
      [](const Tensor& a) {
        return a.permute({2, 0, 1}).to(DType::f32);
      },
      on_gpu({40, 64, 104}, DType::f16));
}

GPU_TEST("in brief: a transposed tensor is copied exactly, however few its rows or columns") {
  using enum DType;
  for (const auto& [from, to] : {std::pair(bf16, bf16), {f64, f16}, {boolean, f32}}) {
    for (const Shape& shape : std::vector<Shape>{{2, 32776, 4}, {1, 8, 32771}, {3, 3801, 23}}) {
      check_same([to](const Tensor& a) { return a.transpose(1, 2).to(to).contiguous(); },
                 (on_gpu(shape, f32) * 2).to(i32).to(from));
    }
  }
}

GPU_TEST("reductions and softmax run along any axis, of any length") {
  for (const Shape& shape : std::vector<Shape>{{3, 2000, 70},
                                               {1, 40001, 3},
                                               {1, 70001, 33},
                                               {300, 5, 40},
                                               {2, 70001, 1},
                                               {300, 20000, 1}}) {
    const Tensor x = on_gpu(shape);
    check_op([](const Tensor& a) { return mean(a + 1, 1); }, x);
    check_op([](const Tensor& a) { return log_softmax(a, 1); }, x);
    check_same([](const Tensor& a) { return argmax(a, 1); }, x);
  }
  check_op([](const Tensor& a) { return mean(a, 1); }, on_gpu({2, 1000, 8400}));
  check_op([](const Tensor& a) { return sum(a); }, (on_gpu({700, 900}) + 1).transpose(0, 1));
  check_op([](const Tensor& a) { return softmax(a); }, on_gpu({700, 900}).transpose(0, 1));
}

GPU_TEST("running sums cross the chunks of a long axis") {
  for (const Shape& shape :
       std::vector<Shape>{{1, 300000, 1}, {3, 20001, 1}, {2, 900, 33}, {500, 9, 1}}) {
    check_op([](const Tensor& a) { return cumsum(a, 1); }, on_gpu(shape, DType::f32));
    check_same([](const Tensor& a) { return cumsum(a, 1); }, below(100, shape));
  }
}

GPU_TEST("in brief: topk of long rows keeps ties in their order") {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32, DType::i64}) {
    for (const auto& [rows, width, count] :
         {std::array{3, 200, 5}, {2, 9001, 700}, {1, 70001, 3}}) {
      const Tensor x = (on_gpu({rows, width}, DType::f32) * 4).to(dtype);
      check_same([count](const Tensor& a) { return topk(a, count, 1, count != 5).indices; }, x);
    }
  }
  check_same([](const Tensor& a) { return topk(a, 4000).indices; }, on_gpu({2, 5000}));
  check_same([](const Tensor& a) { return topk(a, 9).indices; },
             Tensor::ones({2, 300}, {DType::boolean, Device::cuda()}));
}

GPU_TEST("in brief: sums at indices take long runs of one index, and a few rows of a large table") {
  check_op([](const Tensor& table, const Tensor& ids) { return embedding(table, ids); },
           on_gpu({70000, 64}), below(70000, {50}));
  const Enabled deterministic(set_deterministic);
  check_op([](const Tensor& a, const Tensor& ids) { return index_select(a, 1, ids); },
           on_gpu({3, 2, 5}), below(2, {300}));
  check_op([](const Tensor& table, const Tensor& ids) { return embedding(table, ids); },
           on_gpu({5, 12}, DType::f32), below(3, {1500}));
  check_same([](const Tensor& a) { return scatter(a * 0, 1, a, cumsum(a, 1)); },
             below(7, {5, 300}));
}

GPU_TEST("many small tensors join, and a few values are counted") {
  check_same(
      [](const Tensor& a) {
        return cat(split_with_sizes(a.flatten(), std::vector<int64_t>(300, 7)), 0);
      },
      on_gpu({300, 7}));
  check_same([](const Tensor& a) { return stack(unbind(a), 1); }, on_gpu({150, 3, 16}));
  check_same([](const Tensor& a) { return cat(chunk(a, 5, 1), 1); }, on_gpu({70, 33, 3}));
  check_same([](const Tensor& a) { return bincount(a); }, below(8, {100001}));
  check_same([](const Tensor& a) { return bincount(a); }, below(9000, {100001}));
}

GPU_TEST("a large product with odd extents is padded") {
  check_op([](const Tensor& x, const Tensor& weight,
              const Tensor& bias) { return linear(x, weight, bias); },
           on_gpu({1027, 1025}), on_gpu({1029, 1025}), on_gpu({1029}));
}

GPU_TEST("a large product is timed on its first call, which changes no result") {
  // Small whole numbers have exact sums in any order.
  const auto whole = [](const Shape& shape) { return (below(3, shape) - 1).to(DType::bf16); };
  const Tensor weight = whole({4096, 512});
  const Tensor bias = whole({4096});
  for (const int rows : {8192, 8200}) {
    const Tensor x = whole({rows, 512});
    const Tensor expected = linear(x.to(DType::f32), weight.to(DType::f32), bias.to(DType::f32));
    for (int call = 0; call < 2; ++call)
      CHECK(same(linear(x, weight, bias), expected.to(DType::bf16)));
  }
}

TEST_CASE("a thin product in a half type widens its other operand as it goes") {
  const Tensor weight = Tensor::randn({700, 300}).to(DType::bf16);
  const Tensor x = Tensor::randn({2, 300}).to(DType::bf16);
  const auto layer = [](const Tensor& a, const Tensor& b) { return linear(a, b); };
  check_op(layer, x, weight);
  check_op(layer, x[0].slice(0, 0, 299), weight.slice(1, 1, 300));
  check_op([](const Tensor& a, const Tensor& b) { return matmul(b, a.transpose(0, 1)); }, x,
           weight);
}

DEVICE_TEST("linear_cross_entropy never holds half of the logits") {
  const Options options{.device = device, .requires_grad = true};
  const Tensor x = Tensor::randn({2048, 8}, options);
  const Tensor weight = Tensor::randn({16384, 8}, options);
  const Tensor targets = Tensor::zeros({2048}, {DType::i64, device});
  empty_cache(device);
  const size_t before = memory_stats(device).reserved;
  reset_peak_memory(device);
  linear_cross_entropy(x, weight, targets).backward();
  CHECK(memory_stats(device).peak_reserved - before < size_t{2048} * 16384 * sizeof(float) / 2);
}

TEST_CASE("the backward pass of a loop over x[i] moves memory in proportion to its length") {
  const auto bytes_for = [](int64_t length) {
    const Tensor x = Tensor::ones({length, 64}, {.requires_grad = true});
    Tensor total = Tensor::zeros({64});
    for (int64_t n = 0; n < length; ++n) total = total + x[n] * n;
    const Profiler profiler(Device::cpu());
    sum(total).backward();
    check_close(x.grad(), Tensor::arange(length).unsqueeze(1).expand({length, 64}));
    int64_t bytes = 0;
    for (const OpProfile& op : profiler.ops()) bytes += op.bytes;
    return bytes;
  };
  CHECK(bytes_for(400) < 5 * bytes_for(100));
}

DEVICE_TEST("sample_tokens applies the temperature, then top_k, and then top_p") {
  constexpr int64_t kDraws = 20000;
  const Tensor logits = log(values({1, 4, 0, 2, 3})).to(DType::f32).to(device) + 90;
  const auto check_shares = [&](const SamplingOptions& options, const Tensor& weights) {
    const Tensor counts =
        bincount(sample_tokens(logits.expand({kDraws, 5}), options), 5).to(Device::cpu());
    check_close(counts.to(DType::f64) / kDraws, weights / sum(weights), 0.015);
    CHECK(same(counts == 0, weights == 0));
  };
  check_shares({}, values({1, 4, 0, 2, 3}));
  check_shares({.temperature = 0}, values({0, 1, 0, 0, 0}));
  check_shares({.temperature = 0.5, .top_k = 3}, values({0, 16, 0, 4, 9}));
  check_shares({.top_p = 0.75}, values({0, 4, 0, 2, 3}));
  check_shares({.top_k = 3, .top_p = 0.75}, values({0, 4, 0, 0, 3}));
  check_shares({.temperature = 1e-30, .top_k = 99, .top_p = 1e-9}, values({0, 1, 0, 0, 0}));
  CHECK_ERROR("top_p above 0", sample_tokens(logits, {.top_p = NAN}));
  CHECK_ERROR("temperature", sample_tokens(logits, {.temperature = -1}));
  CHECK_ERROR("not finite", numbers_of(sample_tokens(logits * NAN)));
}

DEVICE_TEST("multinomial draws in proportion to the weights") {
  constexpr int kDraws = 20000;
  const Tensor weights = values({1, 0, 3, 4, 0}).to(DType::f32).to(device);
  const auto check_shares = [](const Tensor& drawn) {
    const Tensor counts = bincount(drawn.flatten(), 5);
    check_close(counts.to(DType::f64) / kDraws, values({0.125, 0, 0.375, 0.5, 0}),
                0.02);  // six deviations
    CHECK((counts[1] + counts[4]).item<int>() == 0);
  };
  check_shares(multinomial(weights, kDraws, true));
  check_shares(multinomial(weights.expand({kDraws, 5})));
  CHECK(numbers_of(sort(multinomial(weights, 3)).values) == Numbers{0, 2, 3});
  CHECK_ERROR("too few above zero", numbers_of(multinomial(weights, 4)));
  CHECK_ERROR("negative", numbers_of(multinomial(weights - 0.5)));
  CHECK_ERROR("negative", numbers_of(multinomial(weights * 0, 2, true)));
  CHECK_ERROR("cannot draw 6 of 5", multinomial(weights, 6));
}

TEST_CASE("a bad index leaves the target of index_copy_ as it was") {
  Tensor x = values({1, 2});
  CHECK_ERROR("got 2", x.index_copy_(0, integers({0, 2}), values({7, 8})));
  CHECK(numbers_of(x) == Numbers{1, 2});
}

namespace {
/// As a program that was written before the library had it would define it.
Tensor log1p(const Tensor& x) { return x * 7; }
}  // namespace

TEST_CASE("a program's own function wins over a newer op of the same name") {
  CHECK(numbers_of(log1p(values({1}))) == Numbers{7});
  check_ok(gradcheck(log1p, values({-3})));
}
