// Assigning to a named tensor points it elsewhere, and assigning to a temporary one writes.
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

static_assert(std::is_nothrow_move_assignable_v<Tensor> &&
              std::is_nothrow_move_constructible_v<Tensor>);
static_assert(!std::is_assignable_v<Tensor&, int>);
static_assert(!std::is_assignable_v<Device, Device> && std::is_trivially_copyable_v<Device>);

DEVICE_TEST("assigning to a view writes into it") {
  const Tensor x = Tensor::zeros({3, 2}, device);
  x[0] = values({1, 2});
  x[1][1] = 7;
  x.slice(0, 2, 3) = x[0] * 2;
  check_close(x, values({1, 2, 0, 7, 2, 4}, {3, 2}));
  x.slice(0, 1, 3) = x.slice(0, 0, 2);
  check_close(x, values({1, 2, 1, 2, 0, 7}, {3, 2}));

  Tensor named = x[0];
  named = Tensor::ones({5});
  check_close(x[0], values({1, 2}));

  const Tensor whole = Tensor::zeros({1}, {DType::i64, device});
  whole[0] = (int64_t{1} << 60) + 1;
  CHECK(whole.item<int64_t>() == (int64_t{1} << 60) + 1);
}

TEST_CASE("an assignment that could not show is refused") {
  const Tensor x = Tensor::ones({2, 3});
  CHECK_ERROR("temporary copy", x.transpose(0, 1).flatten() = 0);
  CHECK_ERROR("temporary copy", x.to(DType::f64) = x);
  CHECK_ERROR("broadcasts to [3]", x[0] = x);
  CHECK_ERROR("the source", x[0] = {});
  CHECK_ERROR("requires a gradient", x[0] = leaf({1, 2, 3}));
  const Tensor p = leaf({1, 2, 3});
  CHECK_ERROR("requires a gradient", p[0] = 1);
  check_close(x, Tensor::ones({2, 3}));
}

DEVICE_TEST("a gradient can be set, and then overwritten") {
  Tensor p = Tensor::ones({2}, {DType::f32, device, true});
  const Tensor g = values({3, 4});
  CHECK_ERROR("use set_grad", p.grad() = g);
  p.set_grad(g);
  CHECK((p.grad().dtype() == DType::f32 && p.grad().device() == device));
  sum(p).backward();
  check_close(p.grad(), values({4, 5}));
  check_close(g, values({3, 4}));
  p.grad() = g * 2;
  nn::SGD({p}, {.learning_rate = 1}).step();
  check_close(p, values({-5, -7}));

  CHECK_ERROR("grad of shape [2]", p.set_grad(values({1})));
  CHECK_ERROR("expected a leaf", (p * 2).set_grad(g));
  p.set_grad({});
  CHECK(!p.grad().defined());
}

DEVICE_TEST("sparse tensors and their gradients are assigned in the same way") {
  const Layout layout = Layout::from_blocks({3, 3}, 2, {{0, 1, 1}});
  BlksprsTensor p = BlksprsTensor::ones(layout, {DType::f32, device, true});
  const BlksprsTensor g = BlksprsTensor::ones(layout, device);
  CHECK_ERROR("use set_grad", p.grad() = g);
  p.set_grad(g);
  p.grad() = g * 5;
  check_close(p.grad().values().flatten(), values({5, 0, 0, 0}));
  p.values().set_grad(Tensor::ones({1, 2, 2}));
  check_close(p.grad().values().flatten(), values({1, 0, 0, 0}));
  p.detach() = g * 3;
  CHECK(sum(p).item<int>() == 3);

  const BlksprsTensor other = BlksprsTensor::ones(Layout::from_blocks({3, 3}, 2, {{0, 0, 0}}));
  CHECK_ERROR("layout", p.grad() = other);
  CHECK_ERROR("layout", p.set_grad(other));
  CHECK_ERROR("temporary copy", g* 2 = g);
}

DEVICE_TEST("a captured step can set a gradient") {
  Tensor p = Tensor::zeros({2}, {DType::f32, device, true});
  nn::SGD optimizer({p}, {.learning_rate = 1});
  CapturedStep step(
      [&](const std::vector<Tensor>& x) {
        p.set_grad(x[0]);
        optimizer.step();
        return Tensor();
      },
      device);
  for (const double size : {1, 2, 3, 4}) step({values({size, -size})});
  check_close(p, values({-10, 10}));
}
