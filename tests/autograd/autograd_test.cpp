#include <thread>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// x, with `closure` as its gradient.
Tensor with_closure(const Tensor& x, GradientClosure<Tensor, Tensor> closure) {
  return attach_gradient(x, {x}, std::move(closure));
}

}  // namespace

TEST_CASE("gradients accumulate over paths and passes") {
  Tensor x = leaf({1, 2});
  const auto loss = [&] {
    const Tensor y = x * x;
    return sum(y + y * 2 + x);
  };
  CHECK(!x.grad().defined());
  loss().backward();
  CHECK(numbers_of(x.grad()) == Numbers{7, 13});
  loss().backward();
  CHECK(numbers_of(x.grad()) == Numbers{14, 26});
  CHECK(numbers_of(gradients(loss(), {x})[0]) == Numbers{7, 13});
  CHECK(numbers_of(x.grad()) == Numbers{14, 26});
  x.zero_grad();
  CHECK(!x.grad().defined());
}

TEST_CASE("collected gradients share no memory with each other or the caller") {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor seed = values({1, 1});
  (a + b + a).backward(seed);
  a.grad() *= 5;
  b.grad() *= 3;
  CHECK(numbers_of(a.grad()) == Numbers{10, 10});
  CHECK(numbers_of(b.grad()) == Numbers{3, 3});
  CHECK(numbers_of(seed) == Numbers{1, 1});
}

TEST_CASE("ties share a gradient") {
  const Tensor x = leaf({3, 1, 3});
  CHECK(numbers_of(gradients(max(x), {x})[0]) == Numbers{0.5, 0, 0.5});
  CHECK(numbers_of(gradients(sum(minimum(x, 1)), {x})[0]) == Numbers{0, 0.5, 0});
}

TEST_CASE("gradients of pieces that lie side by side, but not alike, are joined by a copy") {
  const Tensor x = Tensor::zeros({4, 2}).set_requires_grad();
  const Tensor memory = Tensor::arange(8).reshape({4, 2});
  const std::vector grads{memory.slice(0, 0, 2), memory.slice(0, 2, 4).transpose(0, 1)};
  attach_gradient(Tensor::zeros({}), chunk(x, 2), [&](const Tensor&) {
    return std::vector(grads);
  }).backward();
  CHECK(numbers_of(x.grad()) == Numbers{0, 1, 2, 3, 4, 6, 5, 7});
}

TEST_CASE("NoGrad stops recording on its own thread") {
  const Tensor x = leaf({1});
  {
    const NoGrad no_grad;
    CHECK(!(x * 2).requires_grad());
    std::thread([&] { CHECK((x * 2).requires_grad()); }).join();
  }
  CHECK((x * 2).requires_grad());
  CHECK(!(x.detach() * 2).requires_grad());
}

TEST_CASE("a chain of 200,000 ops neither overflows the stack nor leaks") {
  const size_t before = memory_stats(Device::cpu()).in_use;
  for (const bool differentiate : {false, true}) {
    const Tensor x = leaf({0});
    Tensor y = x;
    for (int n = 0; n < 100000; ++n) {
      y = y + 1;
      // A careless closure, which holds its input with the graph attached.
      y = with_closure(y, [y](const Tensor& dy) { return std::vector{dy}; });
    }
    CHECK(y.item<double>() == 100000);
    if (!differentiate) continue;
    y.backward();
    CHECK(x.grad().item<double>() == 1);
  }
  CHECK(memory_stats(Device::cpu()).in_use == before);
}

DEVICE_TEST("backward frees saved tensors as it passes them") {
  const Tensor x = Tensor::zeros({1 << 16}, {.device = device, .requires_grad = true});
  const size_t before = memory_stats(device).in_use;
  const size_t bytes = x.numel() * sizeof(float);
  size_t at_the_end = 0;
  Tensor y = with_closure(x, [&](const Tensor& dy) {
    at_the_end = memory_stats(device).in_use;
    return std::vector{dy};
  });
  for (int n = 0; n < 10; ++n) y = tanh(y);
  y = sum(y);
  CHECK(memory_stats(device).in_use >= before + 10 * bytes);
  y.backward();
  CHECK(at_the_end < before + 2 * bytes);
}

TEST_CASE("misuse of the graph is an error that changes no gradient") {
  Tensor x = leaf({1, 2});
  const Tensor loss = sum(x * x);
  loss.backward();
  CHECK_ERROR("freed by an earlier backward", loss.backward());
  CHECK_ERROR("expected a scalar", (x * 2).backward());
  CHECK_ERROR("in no graph", sum(x.detach()).backward());
  CHECK_ERROR("never recorded", x += 1);
  CHECK_ERROR("never recorded", x[0].fill_(1));
  CHECK_ERROR("never recorded", values({0, 0}).copy_(x));
  CHECK_ERROR("expected a leaf", (x * 2).set_requires_grad(false));

  const auto backward_through = [&](GradientClosure<Tensor, Tensor> closure) {
    (sum(with_closure(x, std::move(closure))) + sum(x)).backward();
  };
  CHECK_ERROR("to be [2] on cpu, got [1]",
              backward_through([](auto&) { return std::vector{values({1})}; }));
  CHECK_ERROR("return 1 gradients", backward_through([](auto& dy) { return std::vector{dy, dy}; }));
  CHECK_ERROR("mine", backward_through([](auto&) -> std::vector<Tensor> { throw Error("mine"); }));
  CHECK(grad_enabled());
  CHECK_ERROR("backward: the tensor is undefined", Tensor().backward());
  CHECK_ERROR("backward: grad is undefined", (x * 2).backward(Tensor()));

  const Tensor stale = sum(x * x);
  x.detach()[0].fill_(5);
  CHECK_ERROR("changed in place", stale.backward());
  CHECK(numbers_of(x.grad()) == Numbers{2, 4});
}

TEST_CASE("attach_gradient takes sparse and mixed inputs and several results") {
  const Layout layout = random_layout({5, 6}, 4, 0.8);
  const auto doubled = [](const BlksprsTensor& x) {
    return BlksprsTensor(x.layout(), x.values() * 2);
  };
  const auto sparse_op = [&](const BlksprsTensor& x) {
    return attach_gradient(doubled(x.detach()), {x},
                           [&](const BlksprsTensor& dy) { return std::vector{doubled(dy)}; });
  };
  const auto mixed_op = [&](const BlksprsTensor& x, const Tensor& y) {
    return attach_gradient(to_dense(x.detach()) - y.detach(), {x, y}, [&](const Tensor& dz) {
      return std::vector<AnyTensor>{to_sparse(dz, layout), -dz};
    });
  };
  const auto second_result = [](const Tensor& x) {
    return attach_gradient({x.detach() * 2, x.detach() * 3}, {x},
                           [](const std::vector<Tensor>& grads) {
                             return std::vector{grads[0] * 2 + grads[1] * 3};
                           })[1];
  };
  BlksprsTensor x = BlksprsTensor::randn(layout);
  check_ok(gradcheck(sparse_op, x));
  check_ok(gradcheck(mixed_op, x, Tensor::randn({5, 6})));
  check_ok(gradcheck(second_result, Tensor::randn({3})));

  const BlksprsTensor wrong = attach_gradient(x, {x.set_requires_grad()}, [](const BlksprsTensor&) {
    return std::vector{BlksprsTensor::zeros(Layout::full({8, 8}, 4))};
  });
  CHECK_ERROR("that input's layout", wrong.backward(x.detach()));
}

DEVICE_TEST("Autocast casts products and attention, and widens norms and losses") {
  nn::Linear layer(8, 8);
  layer.to(device);
  const Tensor x = Tensor::randn({4, 8}, device);
  const Tensor exact = layer(x);
  const Autocast autocast(DType::bf16);
  const Tensor y = layer(x);
  CHECK(y.dtype() == DType::bf16);
  check_close(y, exact, 2e-2);
  CHECK(attention(x, y, x, Pattern::causal(4)).dtype() == DType::bf16);
  CHECK(layer_norm(y).dtype() == DType::f32);
  CHECK(matmul(x.to(DType::f64), x.to(DType::f64)[0]).dtype() == DType::f64);
  const Tensor loss = cross_entropy(y, Tensor::zeros({4}, {DType::i64, device}));
  CHECK(loss.dtype() == DType::f32);
  loss.backward();
  CHECK(layer.weight.grad().dtype() == DType::f32);

  layer.weight.detach().fill_(0);
  check_close(layer(x)[0], layer.bias.to(DType::bf16));
  const Autocast off(std::nullopt);
  CHECK(layer(x).dtype() == DType::f32);
}

DEVICE_TEST("operands of mixed types match the reference") {
  const auto f = [](const Tensor& x, const Tensor& weight, const Tensor& stream) {
    return cat({stream + layer_norm(x, weight, weight) * x, x});
  };
  check_ok(check_against_reference(f, Tensor::randn({9, 64}, {DType::bf16, device}),
                                   Tensor::randn({64}, device), Tensor::randn({9, 64}, device)));
}

DEVICE_TEST("a closure can run under the Autocast of its forward pass") {
  const Tensor x = Tensor::ones({2, 3}, {DType::f32, device, true});
  const Tensor weight = Tensor::full({3, 4}, 2, device);
  Tensor y;
  {
    const Autocast precision(DType::bf16);
    y = attach_gradient(matmul(x.detach(), weight), {x},
                        [weight = Saved(weight), dtype = autocast_dtype()](const Tensor& dy) {
                          const Autocast again(dtype);
                          return std::vector{matmul(dy, weight.get().transpose(0, 1))};
                        });
  }
  REQUIRE(y.dtype() == DType::bf16);
  sum(y).backward();
  check_close(x.grad(), Tensor::full({2, 3}, 8));
}
