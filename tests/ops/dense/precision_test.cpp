// Sums that rounding would spoil: very long ones, and those far from zero.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("a softmax keeps its precision over a million scores") {
  const Tensor scores = cat({Tensor::full({1}, 1, device), Tensor::zeros({1000000}, device)});
  CHECK(softmax(scores)[-1].item<double>() * (1e6 + std::exp(1)) ==
        doctest::Approx(1).epsilon(2e-6));
}

DEVICE_TEST("sums keep their precision over four million terms") {
  constexpr int64_t kCount = 1 << 22;
  const Tensor tenths = Tensor::full({1, kCount}, 0.1, device);
  const Tensor zeros = Tensor::zeros({kCount}, {DType::i32, device});
  const Layout row = Layout::full({1, kCount}, 2);
  const BlksprsTensor sparse = to_sparse(tenths, row);
  const BlksprsTensor index = BlksprsTensor::zeros(row, zeros.options());
  for (const Tensor& total :
       {cumsum(tenths)[0][-1], index_add(tenths[0].slice(0, 0, 1) * 0, 0, zeros, tenths[0]),
        row_wise_sum(sparse), sum(scatter_reduce(sparse, 1, index, Layout::full({1, 1}, 2)))}) {
    CHECK(total.item<double>() == doctest::Approx(0.1 * kCount).epsilon(2e-6));
  }
  const BlksprsTensor scores =
      to_sparse(cat({tenths.slice(1, 0, 1), tenths.slice(1, 1, kCount) * 0}, 1), row);
  CHECK(sum(softmax(scores).to(DType::f64)).item<double>() == doctest::Approx(1).epsilon(2e-6));
}

DEVICE_TEST("a sparse norm of a constant row is zero, however far that is from 0") {
  const BlksprsTensor x = BlksprsTensor::ones(Layout::full({2, 7}, 4), device);
  for (const double value : {1000.1, -987654321.0})
    check_close(to_dense(layer_norm(x * value)), Tensor::zeros({2, 7}));
}

DEVICE_TEST("a norm keeps its precision over a row of four million") {
  const Tensor x = cat({Tensor::full({1}, 9, device), Tensor::full({(1 << 22) - 1}, 0.1, device)});
  check_ok(check_against_reference([](const Tensor& row) { return rms_norm(row); }, x));
}
