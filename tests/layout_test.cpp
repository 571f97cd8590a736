#include "support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

DEVICE_TEST("a layout's constructors agree") {
  Tensor grid = Tensor::from_vector({0, 1, 0, 0, 1, 0, 0, 1}, {2, 2, 2}, {DType::boolean, device});
  const Layout layout = Layout::from_grid(grid, 4);
  CHECK(layout == Layout::from_blocks({2, 8, 8}, 4, {{1, 1, 1}, {0, 1}, {1, 0, 0}, {0, 1}}));
  CHECK(layout != Layout::from_grid(grid, 4, {2, 7, 8}));
  CHECK(layout.blocks() == std::vector<Block>{{0, 0, 1}, {1, 0, 0}, {1, 1, 1}});
  CHECK(numbers_of(layout.coordinates(device)) == Numbers{0, 0, 1, 1, 0, 0, 1, 1, 1});
  CHECK(layout.density() == 3.0 / 8);
  check_close(layout.grid(), grid);

  grid.fill_(1);
  layout.coordinates(device).fill_(0);
  CHECK(layout.block_count() == 3);
  CHECK(sum(layout.coordinates(device)).item<int>() == 5);
  CHECK(Layout::from_grid(grid, 4) == Layout::full({2, 8, 8}, 4));
}

TEST_CASE("layouts unite and intersect, broadcasting their batch axes") {
  const Layout a = random_layout({2, 1, 30, 50}, 8, 0.5);
  for (const Shape& shape : {Shape{1, 3, 30, 50}, {30, 50}}) {
    const Layout b = random_layout(shape, 8, 0.5);
    check_close((a | b).grid(), a.grid() | b.grid());
    check_close((a & b).grid(), a.grid() & b.grid());
  }
}

TEST_CASE("a layout over a huge grid costs only its rows and blocks") {
  const int64_t side = 1 << 24;
  const Layout layout =
      Layout::from_blocks({side, side}, 16, {{5, side / 16 - 1}, {side / 16 - 1, 0}});
  CHECK((layout | layout).block_count() == 2);
  CHECK(sum(BlksprsTensor::ones(layout).values()).item<int>() == 512);
}

DEVICE_TEST("a sparse tensor zeroes its padding and leaves its argument alone") {
  const Layout layout = Layout::full({1, 3}, 2);
  const Tensor blocks = Tensor::full({2, 2, 2}, NAN, {.device = device, .requires_grad = true});
  const BlksprsTensor x(layout, blocks);
  const Numbers is_real{1, 1, 0, 0, 1, 0, 0, 0};
  CHECK(numbers_of(isnan(x.values())) == is_real);
  CHECK(sum(isnan(blocks)).item<int>() == 8);
  for (const int passes : {1, 2}) {
    sum(x.values()).backward();
    CHECK(numbers_of(x.grad().values() / passes) == is_real);
    CHECK(numbers_of(blocks.grad() / passes) == is_real);
  }
}

DEVICE_TEST("a sparse leaf collects a sparse gradient") {
  const Layout layout = random_layout({2, 20, 20}, 16, 0.7);
  BlksprsTensor x = BlksprsTensor::randn(layout, {.device = device, .requires_grad = true});
  const BlksprsTensor grad = BlksprsTensor::randn(layout, {DType::f64});
  x.to(DType::f64).to(Device::cpu()).backward(grad);
  CHECK(x.grad().layout() == layout);
  CHECK(x.grad().device() == device);
  check_close(x.grad().values(), grad.values(), 1e-6);
  x.zero_grad();
  CHECK(!x.grad().defined());
  CHECK(!x.detach().requires_grad());
}
