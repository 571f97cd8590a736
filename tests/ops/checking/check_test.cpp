// The checks must be able to fail.
#include <cmath>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

void check_failure(const CheckReport& report, const std::string& text) {
  CHECK(!report.ok);
  CHECK_MESSAGE(report.message.find(text) != std::string::npos, report.message);
}

/// 2x, with `dx` as its gradient.
auto doubling(const std::function<Tensor(const Tensor&)>& dx) {
  return [dx](const Tensor& x) {
    return attach_gradient(x.detach() * 2, {x},
                           [dx](const Tensor& dy) { return std::vector{dx(dy)}; });
  };
}

/// Ones, but `value` at one place.
Tensor ones_but(const Tensor& like, int64_t position, double value) {
  Tensor ones = Tensor::ones(like.shape(), like.options());
  ones.flatten()[position].fill_(value);
  return ones;
}

}  // namespace

TEST_CASE("gradcheck finds planted mistakes") {
  const Tensor x = Tensor::randn({10, 20});
  check_ok(gradcheck(doubling([](const Tensor& dy) { return dy * 2; }), x));
  check_failure(
      gradcheck(doubling([](const Tensor& dy) { return dy * 2 * ones_but(dy, 143, 1.01); }), x),
      "input 0 at [7, 3]");
  check_failure(
      gradcheck(doubling([](const Tensor& dy) { return dy * 2 * ones_but(dy, 0, NAN); }), x),
      "nan");
  check_failure(
      gradcheck(doubling([](const Tensor& dy) { return ones_but(dy, 0, 2); }), values({1})),
      "input 0");
  check_failure(gradcheck([](const Tensor& a, const Tensor& b) { return a * b.detach(); }, x, x),
                "input 1");
  check_failure(gradcheck([](const Tensor& a) { return a.detach(); }, x), "closures give 0");

  const auto forgetful = [](const BlksprsTensor& a) { return a.detach(); };
  check_failure(
      gradcheck(forgetful, BlksprsTensor::randn(Layout::from_blocks({2, 5, 5}, 4, {{1, 1, 1}}))),
      "at [1, 4, 4]");
  CHECK_ERROR("floating input", gradcheck([](const Tensor& a) { return a; }, integers({1})));
}

TEST_CASE("both checks replay the random generator") {
  const auto f = [](const Tensor& x) { return dropout(x, 0.5); };
  check_ok(gradcheck(f, Tensor::randn({20})));
  check_ok(check_against_reference(f, Tensor::randn({20})));
}

TEST_CASE("check_against_reference finds planted mistakes") {
  const Tensor x = Tensor::randn({4000, 4}, DType::bf16);
  const auto spoiled = [](int64_t position, double factor) {
    return [=](const Tensor& a) {
      return a.dtype() == DType::f64 ? a : a * ones_but(a, position, factor);
    };
  };
  check_ok(check_against_reference(spoiled(0, 1), x));
  check_failure(check_against_reference(spoiled(9, NAN), x), "result at [2, 1]");
  const CheckReport one_row =
      check_against_reference(spoiled(9, 1.5), Tensor::ones({4000, 4}, DType::bf16));
  check_failure(one_row, "got 1.5, the reference has 1");
  CHECK(one_row.max_error < 2e-2);

  const auto drifting =
      doubling([](const Tensor& dy) { return dy * (dy.dtype() == DType::f64 ? 2 : 2.001); });
  check_ok(check_against_reference(drifting, x));
  check_failure(check_against_reference(drifting, x.to(DType::f32)), "gradient of input 0");

  const auto near_zero = [](double size) {
    return [size](const Tensor& a) { return a * (a.dtype() == DType::f64 ? 0 : size); };
  };
  check_ok(check_against_reference(near_zero(1e-3), x));
  check_failure(check_against_reference(near_zero(0.1), x), "the reference has");
}
