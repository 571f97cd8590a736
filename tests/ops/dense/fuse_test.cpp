#include <random>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// A seeded function of three values with two results, which takes tensors and expressions alike.
/// Every step keeps its values moderate, so that rounding does not grow.
struct RandomFunction {
  template <class T>
  std::tuple<T, T> operator()(const T& a, const T& b, const T& c) const {
    std::mt19937 dice(seed);
    std::vector<T> known{a, b, c, a * b + c};
    const auto step = [&](const T& x, const T& y, double number) -> T {
      switch (dice() % 16) {
        case 0: return x + y * number;
        case 1: return tanh(x) * y;
        case 2: return x / (1 + y * y);
        case 3: return where(a < b * number, x, -y);
        case 4: return maximum(x, number) - minimum(y, 1);
        case 5: return clamp(x, -1.25, number) + sin(y);
        case 6: return silu(x) - gelu(y);
        case 7: return softplus(x) * erf(y);
        case 8: return log1p(abs(x)) + expm1(sigmoid(y));
        case 9: return pow(1 + sigmoid(x), cos(y));
        case 10: return x.detach() * tanh(y) + floor(a);
        case 11: return x - mean(y, -1, true);
        case 12: return y * rsqrt(mean(x * x, -1, true) + number);
        case 13: return exp(x - amax(x, -1, true)) + y;
        case 14: return x + amin(y, -1, true);
        default: return y + x / sqrt(sum(x * x, -1, true) + 1);
      }
    };
    for (auto count = dice() % 5 + 1; count > 0; --count) {
      const T other = known[dice() % known.size()];
      known.push_back(step(known.back(), other, static_cast<double>(dice() % 8 + 1) / 4));
    }
    const T second = known[dice() % known.size()];
    return {known.back(), dice() % 2 == 0 ? second : mean(second, -1, true)};
  }

  unsigned seed;
};

/// A leaf whose memory is contiguous, transposed, or one element past an aligned start.
Tensor laid_out(const Tensor& x, unsigned how) {
  if (how % 4 == 1 && x.dim() >= 2) return x.transpose(-1, -2).contiguous().transpose(-1, -2);
  if (how % 4 == 2) return pad(x.flatten(), {1, 0}).slice(0, 1, x.numel() + 1).reshape(x.shape());
  return x;
}

/// Both results, and the gradients of a random mix of them.
template <class F>
std::vector<Tensor> outcomes(F f, std::vector<Tensor> inputs) {
  for (Tensor& x : inputs) x = x.detach().set_requires_grad();
  const auto [first, second] = f(inputs[0], inputs[1], inputs[2]);
  manual_seed(5);
  const auto probed = [](const Tensor& y) {
    return sum(y * Tensor::randn(y.shape()).to(DType::bf16).to(y.device()).to(DType::f64));
  };
  const Tensor loss = probed(first);
  std::vector<Tensor> all = gradients(loss + probed(second), inputs);
  all.insert(all.end(), {first.detach(), second.detach()});
  return all;
}

void check_against_single_ops(unsigned seed, const Shape& shape, DType dtype, Device device) {
  INFO("seed ", seed, ", ", shape, ", ", dtype);
  std::mt19937 dice(seed + 1000);
  manual_seed(seed);
  std::vector<Tensor> inputs;
  std::vector<Tensor> exact;
  for (int n = 0; n < 3; ++n) {
    Shape own = shape;
    for (int64_t& extent : own) extent = n > 0 && dice() % 3 == 0 ? 1 : extent;
    if (n == 2 && dice() % 2 == 0) own = {shape.back()};
    const Tensor x = Tensor::randn(own).to(dtype);
    exact.push_back(x.to(DType::f64));
    inputs.push_back(laid_out(x.to(device), dice()));
  }
  const RandomFunction f{seed};
  const auto found = outcomes([&](const auto&... x) { return fuse(f, x...); }, inputs);
  const auto expected = outcomes(f, exact);
  for (size_t n = 0; n < found.size(); ++n) {
    INFO("outcome ", n);
    REQUIRE(found[n].shape() == expected[n].shape());
    CHECK(found[n].dtype() == dtype);
    const auto norm = [](const Tensor& x) { return sqrt(sum(x * x)).item<double>(); };
    // A sum that cancels keeps the rounding of its terms, which are about 1.
    const double size = std::max(norm(expected[n]), 1.0);
    CHECK(norm(found[n].to(Device::cpu()) - expected[n]) <= tolerance_of(dtype) * size);
  }
}

void check_shapes(unsigned first_seed, const std::vector<Shape>& shapes, Device device) {
  for (unsigned seed = first_seed; const Shape& shape : shapes) {
    constexpr std::array kTypes{DType::bf16, DType::f32, DType::f64, DType::f16, DType::bf16};
    check_against_single_ops(seed, shape, kTypes.at(seed % kTypes.size()), device);
    ++seed;
  }
}

}  // namespace

DEVICE_TEST("random functions, fused, equal their ops one by one: small calls") {
  check_shapes(0, {{5}, {1, 1}, {300, 8}, {7, 3, 5}, {2, 33, 64}, {70, 1}, {129, 7}, {3, 2, 5, 12}},
               device);
}

DEVICE_TEST("random functions, fused, equal their ops one by one: short rows") {
  check_shapes(10, {{3000, 8}, {1200, 3, 5}, {9, 33, 64}, {2500, 7}, {30, 2, 25, 12}}, device);
}

DEVICE_TEST("random functions, fused, equal their ops one by one: rows in registers") {
  check_shapes(
      20,
      {{9, 576}, {2, 5, 1024}, {70, 257}, {5, 4096}, {3, 4099}, {700, 136}, {2, 8192}, {200, 100}},
      device);
}

DEVICE_TEST("random functions, fused, equal their ops one by one: long rows") {
  check_shapes(40, {{70001}, {3, 20000}, {2, 2, 50257}, {5, 16400}, {1, 65536}}, device);
}

GPU_TEST("in brief: fused rows in registers, across threads, and shared by blocks") {
  check_against_single_ops(21, {7, 90}, DType::f32, Device::cuda());
  check_against_single_ops(22, {5, 1100}, DType::bf16, Device::cuda());
  const Tensor x = Tensor::randn({2, 70001}, {DType::bf16, Device::cuda()});
  check_ok(check_against_reference([](const Tensor& y) { return softmax(y); }, x));
  check_ok(check_against_reference([](const Tensor& y) { return softmax(y, 0); },
                                   x.slice(1, 0, 9000).reshape({-1, 3})));
}

TEST_CASE("fused functions agree with their ops for many seeds") {
  for (unsigned seed = 100; seed < 300; ++seed)
    check_against_single_ops(seed, {seed % 3 + 1, 4, seed % 2 == 0 ? 5 : 300}, DType::f64,
                             Device::cpu());
}

TEST_CASE("a fused result has the type and the shape that tensors would give") {
  const auto f = [](const auto& half, const auto& single, const auto& whole, const auto& flag) {
    return std::tuple(half * 2, half + single, whole * 3, whole + half, half == 0.1,
                      where(flag, 1, 0), sum(flag, -1, true), amax(whole, -1, true),
                      (single * half).to(DType::bf16), sum(single, -1, true),
                      half.to(DType::f64) / 3, ~flag);
  };
  const std::tuple inputs{Tensor::full({2, 3}, 0.1, DType::bf16), Tensor::randn({2, 1}),
                          Tensor::arange(3, DType::i32), Tensor::randn({3}) > 0};
  const auto listed = [](const auto& results) {
    return std::apply([](const auto&... each) { return std::vector{each...}; }, results);
  };
  const auto expected = listed(std::apply(f, inputs));
  const auto found = listed(std::apply([&](const auto&... x) { return fuse(f, x...); }, inputs));
  for (size_t n = 0; n < found.size(); ++n) {
    INFO("result ", n);
    CHECK(found[n].dtype() == expected[n].dtype());
    check_close(found[n], expected[n]);
  }
}

DEVICE_TEST("fuse takes numbers, and empty tensors") {
  const Tensor x = values({1, 2}).to(device);
  CHECK(numbers_of(fuse([](auto a, auto n) { return a * n; }, x, 3)) == Numbers{3, 6});
  CHECK(numbers_of(fuse([](auto) { return 4; }, x)) == Numbers{4, 4});
  const auto f = [](auto a, auto b) { return sum(a, -1, true) + 2 * b; };
  const Tensor column = x.reshape({2, 1}).detach().set_requires_grad();
  const Tensor y = fuse(f, Tensor::empty({2, 0}, device), column);
  CHECK(numbers_of(y) == Numbers{2, 4});
  CHECK(numbers_of(gradients(sum(y), {column})[0]) == Numbers{2, 2});
  const Tensor weight = x.detach().set_requires_grad();
  const Tensor none =
      fuse([](auto a, auto b) { return a * b; }, Tensor::empty({0, 2}, device), weight);
  CHECK(numbers_of(gradients(sum(none), {weight})[0]) == Numbers{0, 0});
  CHECK_ERROR("expected elements",
              fuse([](auto a) { return amax(a, -1, true); }, Tensor::empty({2, 0}, device)));
}

DEVICE_TEST("a fused result that nothing uses passes no gradient, not even NaN") {
  const Tensor x = values({0, 1}).to(device).set_requires_grad();
  const auto [twice, logarithm] = fuse([](auto a) { return std::tuple(2 * a, log(a)); }, x);
  CHECK(numbers_of(gradients(sum(twice), {x})[0]) == Numbers{2, 2});
}

DEVICE_TEST("fuse saves only its inputs, and compiles nothing for other numbers") {
  const Tensor x = Tensor::randn({64, 1024}, {.device = device, .requires_grad = true});
  const auto chain = [&](double number) {
    return fuse([=](auto a) { return exp(tanh(a * number)) * a; }, x);
  };
  const size_t before = memory_stats(device).in_use;
  const Tensor y = chain(2);
  CHECK(memory_stats(device).in_use - before < 2 * x.numel() * sizeof(float));
  const KernelCounts counts = kernel_counts();
  check_close(chain(0.5), exp(tanh(x * 0.5)) * x, 1e-6);
  CHECK(kernel_counts().compiled + kernel_counts().cached == counts.compiled + counts.cached);
}

DEVICE_TEST("a fused lookup outside its table is a bad index") {
  const Tensor table = values({1, 2}).to(device);
  CHECK_ERROR("got 2", numbers_of(fuse([&](auto n) { return lookup(table, n); },
                                       integers({1, 2, 0}).to(device))));
  // Threads past the end of the row look up -1, and must not say so.
  CHECK(numbers_of(fuse([&](auto n) { return lookup(table, n - 1); },
                        integers({1, 2, 1}).to(device))) == Numbers{1, 2, 1});
}

TEST_CASE("misuse of fuse is an error") {
  const Tensor x = Tensor::ones({2, 3});
  CHECK_ERROR("broadcast", fuse([](auto a, auto b) { return a + b; }, x, Tensor::ones({2})));
  CHECK_ERROR("got only numbers", fuse([](auto a) { return a; }, 1));
  CHECK_ERROR("expected (x, -1, true)", fuse([](auto a) { return sum(a, 0, true); }, x));
  CHECK_ERROR("expected (x, -1, true)", fuse([](auto a) { return sum(a, -1); }, x));
  Expr kept;
  fuse([&](auto a) { return kept = a; }, x);
  CHECK_ERROR("another call", fuse([&](auto a) { return a + kept; }, x));
  const auto attend = [&](const auto& score) {
    return attention(x, x, x, Pattern::causal(2), {.score = score});
  };
  CHECK_ERROR("another call", attend([&](const auto& p) { return p.score + kept; }));
  CHECK_ERROR("an input of fuse", attend([](const auto& p) { return sum(p.score, -1, true); }));
}
