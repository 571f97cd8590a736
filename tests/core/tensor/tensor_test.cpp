#include <cmath>
#include <sstream>

#include "core/runtime/philox.cuh"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

}  // namespace

TEST_CASE("split_with_sizes takes only sizes that add up") {
  const Tensor x = Tensor::zeros({2, 5});
  CHECK_ERROR("add up to 5, got 4", split_with_sizes(x, {1, 3}, 1));
  CHECK_ERROR("got 3 with 2 left", split_with_sizes(x, {3, 3}, 1));
  CHECK_ERROR("got -1", split_with_sizes(x, {-1, 3}));
}

TEST_CASE("a shape takes any integers and converts to and from a vector") {
  const size_t rows = 3;
  Shape shape{rows, 4, int64_t{5}};
  CHECK(std::vector<int64_t>(shape) == std::vector<int64_t>{3, 4, 5});
  CHECK(shape == std::vector<int>{3, 4, 5});
  shape.insert(shape.begin() + 1, 7);
  shape.erase(shape.begin());
  CHECK(printed(shape) == "[7, 4, 5]");
  CHECK_ERROR("at most 12 axes", Shape(13, 1));
}

DEVICE_TEST("every type converts to every other") {
  for (const DType from : kAllTypes) {
    for (const DType to : kAllTypes) {
      const Tensor x = Tensor::from_vector({0, 1, -3, 100}, {4}, {from, device}).to(to);
      const bool boolean = from == DType::boolean || to == DType::boolean;
      CHECK(x.dtype() == to);
      CHECK(numbers_of(x) == (boolean ? Numbers{0, 1, 1, 1} : Numbers{0, 1, -3, 100}));
    }
  }
}

DEVICE_TEST("conversions round, truncate and saturate") {
  const auto as = [&](const Numbers& x, DType dtype) {
    return numbers_of(values(x).to(device).to(dtype));
  };
  CHECK(as({257, 259}, DType::bf16) == Numbers{256, 260});
  CHECK(as({2049, 1e5}, DType::f16) == Numbers{2048, INFINITY});
  CHECK(as({-1.9, 1e30, -1e30, NAN}, DType::i32) == Numbers{-1, 0x1p31 - 1, -0x1p31, 0});
  CHECK(as({0.1, NAN}, DType::boolean) == Numbers{1, 1});
  const std::vector<int64_t> large{(int64_t{1} << 60) + 1};
  CHECK((Tensor::from_vector(large, {1}, {DType::i64, device}) + 1).item<int64_t>() ==
        large[0] + 1);
  CHECK(Tensor::from_vector(std::vector{true, false}, {2}, device).to_vector<bool>() ==
        std::vector{true, false});
}

TEST_CASE("tensors promote and numbers do not") {
  const auto of = [](DType dtype) { return Tensor::ones({1}, dtype); };
  CHECK((of(DType::f16) + of(DType::bf16)).dtype() == DType::f32);
  CHECK((of(DType::bf16) * of(DType::f64)).dtype() == DType::f64);
  CHECK((of(DType::i64) * of(DType::f16)).dtype() == DType::f16);
  CHECK((of(DType::i32) + of(DType::i64)).dtype() == DType::i64);
  CHECK((of(DType::f16) * 0.5).dtype() == DType::f16);
  CHECK((of(DType::i32) < 1.5).item<bool>());
  CHECK(sum(of(DType::boolean)).dtype() == DType::i64);
}

DEVICE_TEST("half-precision sums accumulate in f32") {
  const auto halves = [&](DType dtype) { return Tensor::full({70000}, 0.5, {dtype, device}); };
  CHECK(sum(halves(DType::f16)).item<double>() == 35008);
  CHECK(sum(halves(DType::bf16)).item<double>() == 35072);
  CHECK(mean(halves(DType::f16) * 4).item<double>() == 2);
}

DEVICE_TEST("views share memory and in-place ops write through them") {
  Tensor x = Tensor::arange(6, device).reshape({2, 3});
  x.transpose(0, 1)[1].fill_(9);
  x.slice(1, 2, 3) += 10;
  x[0] *= values({1, 2, 1}).to(device);
  x[1].slice(0, 0, 1).copy_(integers({-4}));
  x /= 2;
  x -= 1;
  CHECK(numbers_of(x) == Numbers{-1, 8, 5, -3, 3.5, 6.5});
  CHECK(x.transpose(0, 1).reshape({3, 1, 2}).data<float>() == x.data<float>());
  CHECK(x.transpose(0, 1).reshape({6}).data<float>() != x.data<float>());
  CHECK(x.slice(1, 0, 2).expand({4, 2, 2}).strides() == Shape{0, 3, 1});
}

TEST_CASE("reshape of any view keeps the row-major order") {
  const Tensor base = Tensor::arange(240).reshape({2, 4, 6, 5});
  for (const Tensor& view :
       {base.slice(3, 0, 1), base.slice(2, 1, 2).slice(3, 0, 3).expand({2, 4, 2, 3}),
        base.select(3, 2).permute({2, 0, 1}), base.select(3, 0).transpose(0, 1)}) {
    for (const Shape& shape :
         {Shape{48}, {4, 12}, {8, 6}, {2, 2, 2, 1, 6}, {3, 16}, {6, 2, 2, 2}}) {
      CHECK(numbers_of(view.reshape(shape)) == numbers_of(view));
    }
  }
}

DEVICE_TEST("an in-place op reads an overlapping source first") {
  Tensor x = Tensor::arange(4, device).reshape({2, 2});
  x += x.transpose(0, 1);
  CHECK(numbers_of(x) == Numbers{0, 3, 3, 6});
}

TEST_CASE("from_blob shares the caller's memory and releases it once") {
  std::array<float, 6> memory{0, 1, 2, 3, 4, 5};
  int releases = 0;
  {
    Tensor view = Tensor::from_blob(memory.data(), {2, 2}, {1, 3}, {}, [&] { ++releases; })[1];
    CHECK(numbers_of(view) == Numbers{1, 4});
    view.fill_(7);
    CHECK(releases == 0);
  }
  CHECK(releases == 1);
  CHECK(memory[4] == 7);
  const float* constant = memory.data();
  CHECK(sum(Tensor::from_blob(constant, {3}, DType::f32)).item<float>() == 9);
  CHECK_ERROR("const data", Tensor::from_blob(constant, {3}, {}, {}).fill_(0));
}

TEST_CASE("Philox gives its published words") {
  CHECK(RandomStream{0, 0}(0) == RandomWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(RandomStream{0x299f31d0a4093822, 0x0370734413198a2e}(0x85a308d3243f6a88) ==
        RandomWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

DEVICE_TEST("a seed repeats its random numbers on every device") {
  const auto draw = [](Options options) {
    manual_seed(7);
    return stack({Tensor::randn({100001}, options), Tensor::randn({100001}, options),
                  Tensor::rand({100001}, options)});
  };
  const Tensor x = draw({.device = device});
  check_close(x, draw({DType::f64}), 1e-5);
  check_close(mean(x, 1), values({0, 0, 0.5}), 0.01);
  check_close(mean(x * x, 1), values({1, 1, 1.0 / 3}), 0.02);
  CHECK(std::abs(mean(x[0] * x[1]).item<double>()) < 0.01);
  CHECK(mean(dropout(Tensor::ones({100000}, device), 0.3)).item<double>() ==
        doctest::Approx(1).epsilon(0.005));
  CHECK(max(dropout(Tensor::ones({1000}, device), 1)).item<double>() == 0);
}

TEST_CASE("tensors, layouts and patterns print") {
  CHECK(printed(values({1, 2.5, 3, 4}, {2, 2})) ==
        "Tensor([2, 2], f64, cpu)\n[[1, 2.5],\n [3, 4]]");
  CHECK(printed(Tensor::arange(1000, DType::i32)) ==
        "Tensor([1000], i32, cpu)\n[0, 1, 2, ..., 997, 998, 999]");
  CHECK(printed(Tensor()) == "Tensor(undefined)");
  CHECK(printed(Pattern::causal(2)) == "Pattern([2, 2])\n██· \n████");
  const Layout layout = Layout::from_blocks({2, 4}, 2, {{0, 1}});
  CHECK(printed(layout) == "Layout([2, 4], 1 blocks of 2, density 0.5)\n· ██");
  CHECK(printed(BlksprsTensor::ones(layout)).ends_with("[[[1, 1],\n  [1, 1]]]"));
}

DEVICE_TEST("benchmark warms up, then times each round") {
  int calls = 0;
  const auto call = [&] { calls += Tensor::ones({1000}, device).dim(); };
  CHECK(benchmark(call, {.device = device, .warm_up = 2, .rounds = 3}) > 0);
  CHECK(calls == 5);
}
