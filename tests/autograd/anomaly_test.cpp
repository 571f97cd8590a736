#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("DetectAnomaly names the first op whose result has a NaN") {
  const Tensor x = values({1, 0, -1, 4}, {2, 2}).to(device);
  const Tensor with_nan = log(x);
  {
    const DetectAnomaly detect;
    CHECK_ERROR("log: a NaN at [1, 0] of its result of shape [2, 2]", exp(log(x)));
    CHECK_ERROR("divide: a NaN at [0, 1]", x / x);
    CHECK_ERROR("softmax: a NaN", softmax(1 / x));
    CHECK_ERROR("matmul: a NaN", matmul(1 / x, x.transpose(0, 1)));
    CHECK_ERROR("*=: a NaN at [0, 1]", x.clone() *= INFINITY);
    CHECK_ERROR("attention_into: a NaN", attention_into(x * 1, 1 / x, x, x, Pattern::causal(2)));
    CHECK_ERROR("attach_gradient: a NaN",
                attach_gradient(with_nan, {x}, [](const Tensor& dy) { return std::vector{dy}; }));
    CHECK_ERROR("add: a NaN at [1] of its result of shape [2]; an input had one already",
                with_nan.select(1, 0) + 1);
    CHECK(sum(where(isnan(with_nan), 1, 0)).item<int>() == 1);
  }
  CHECK(sum(isnan(x / x)).item<int>() == 1);
}

DEVICE_TEST("DetectAnomaly names the first closure that gives a NaN, and changes no gradient") {
  const Tensor x = values({4, 0}).to(device).set_requires_grad();
  const auto root_of_square = [](const Tensor& y) { return sqrt(y * y); };
  const DetectAnomaly detect;
  CHECK_ERROR("backward: a NaN from sqrt, at [1] of a gradient of shape [2]",
              sum(sqrt(x * 2) * 0).backward());
  CHECK_ERROR("a NaN from multiply", sum(checkpoint(root_of_square, x)).backward());
  CHECK_ERROR("a NaN from sqrt", sum(sqrt(x) - sqrt(x)).backward());  // ∞ meets -∞
  CHECK_ERROR("a NaN from the caller, at [0]",
              (x * 2).backward(Tensor::from_vector({NAN, 0}, {2}, x.options())));
  CHECK(!x.grad().defined());
  sum(pow(x, 0)).backward();  // its closure makes a NaN, and discards it
  CHECK(numbers_of(x.grad()) == Numbers{0, 0});
}

DEVICE_TEST("DetectAnomaly names an optimiser that turns an infinite gradient into NaN") {
  const Tensor x = values({0}).to(device).set_requires_grad();
  nn::AdamW optimizer({x});
  const DetectAnomaly detect;
  sum(sqrt(x)).backward();
  CHECK_ERROR("Optimizer::step: a NaN", optimizer.step());
  CHECK_ERROR("clip_grad_norm: a NaN", nn::clip_grad_norm({x}, 1));
}

DEVICE_TEST("DetectAnomaly overlooks edge padding, and nothing else of a sparse tensor") {
  const BlksprsTensor x = BlksprsTensor::ones(Layout::full({3, 3}, 2), {DType::f64, device, true});
  const Tensor twos = Tensor::full({3}, 2, x.options()).set_requires_grad();
  const DetectAnomaly detect;
  sum(log(x) / twos + sqrt(x)).backward();
  check_close(to_dense(x.grad()), Tensor::ones({3, 3}));
  CHECK_ERROR("divide: a NaN", (x - 1) / (twos - 2));
  CHECK_ERROR("a NaN from sqrt", sum(sqrt(x - 1) * 0).backward());
}

GPU_TEST("DetectAnomaly refuses a replay, which would look at nothing") {
  CapturedStep step([](const std::vector<Tensor>& x) { return log(x[0]); });
  const DetectAnomaly detect;
  step({values({1})});
  CHECK_ERROR("a replay cannot look for NaN", step({values({-1})}));
}
