#include "core/layout/layout_impl.hpp"
#include "support/support.hpp"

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

TEST_CASE("the three product layouts follow their definitions") {
  const Layout a = random_layout({2, 1, 50, 70}, 8, 0.1);
  const Layout b = random_layout({3, 70, 60}, 8, 0.1);
  const Tensor rows = amax(a.grid(), -1, true);
  const Tensor cols = amax(b.grid(), -2, true);
  check_close(Layout::product(a, b).grid(),
              matmul(a.grid().to(DType::f32), b.grid().to(DType::f32)) > 0);
  check_close(Layout::product_fast(a, b).grid(), rows & cols);
  check_close(Layout::product_outer(a, b).grid(), rows | cols);
  check_close(a.transposed().grid(), a.grid().transpose(-2, -1));
}

DEVICE_TEST("nonzero keeps the blocks with a value or a NaN") {
  const Tensor x = Tensor::zeros({2, 20, 40}, device);
  x[0][19][39].fill_(NAN);
  x[1][3][17].fill_(-1);
  CHECK(Layout::nonzero(x, 16).blocks() == std::vector<Block>{{0, 1, 2}, {1, 0, 1}});
  const BlksprsTensor sparse = to_sparse(x, Layout::full(x.shape(), 8));
  for (const int size : {1, 8, 32})
    CHECK(Layout::nonzero(sparse, size) == Layout::nonzero(x, size));
  CHECK(Layout::adaption(Layout::nonzero(x, 4), 16) == Layout::nonzero(x, 16));
  CHECK(Layout::nonzero(sparse * 0 * 0, 8).block_count() == 1);
  CHECK(Layout::nonzero(Tensor::zeros({0, 4}, device), 2).block_count() == 0);
}

DEVICE_TEST("a distribution layout has the blocks that the indices address") {
  const Layout from = Layout::from_blocks({3, 3}, 2, {{1, 1}});
  const auto index = [&](double value) {
    return BlksprsTensor(from, Tensor::full({1, 2, 2}, value, {DType::i32, device}));
  };
  CHECK(Layout::distribution(index(9), 1, {3, 10}).blocks() == std::vector<Block>{{1, 4}});
  CHECK(Layout::distribution(index(0), 0, {1, 3}).blocks() == std::vector<Block>{{0, 1}});
  CHECK(Layout::distribution_mdi(index(4), index(7), index(2), {2, 3, 8, 8}).blocks() ==
        std::vector<Block>{{4, 3, 1}});
}

DEVICE_TEST("causal and window layouts, less their masks, are exactly their pairs") {
  const Tensor lengths = integers({45, 0, 17}).to(device);
  for (const int width : {1, 16, 18, 31, 1000}) {
    const Layout layout =
        width < 1000 ? Layout::window(lengths, width, 16) : Layout::causal(lengths, 16);
    const BlksprsTensor mask =
        width < 1000 ? window_mask(lengths, width, 16) : causal_mask(lengths, 16);
    const Tensor visible = (Pattern::padded(lengths, 45) & Pattern::window(45, width)).mask();
    CHECK(mask.device() == device);
    CHECK(layout == Layout::nonzero(visible, 16));
    CHECK(mask.layout() == Layout::nonzero(stored_elements(layout) & ~visible, 16));
    check_close(stored_elements(layout) & ~to_dense(mask).to(Device::cpu()), visible);
  }
}

TEST_CASE("batch axes reshape without a copy, and row stripes are recognised") {
  const BlksprsTensor x = BlksprsTensor::randn(random_layout({2, 3, 5, 6}, 2, 0.5));
  CHECK(x.flatten_batch().values().data<float>() == x.values().data<float>());
  check_close(to_dense(x.flatten_batch()), to_dense(x).flatten(0, 1));
  CHECK(x.reshape({-1, 1, 5, 6}).reshape(x.shape()).layout() == x.layout());
  CHECK(!x.layout().is_row_striped());
  const Layout striped = Layout::from_blocks({4, 3}, 2, {{1, 0}, {1, 1}});
  CHECK(
      sum(to_dense_row_striped(to_sparse_row_striped(Tensor::ones({4, 3}), striped))).item<int>() ==
      6);
}

DEVICE_TEST("top_k keeps the highest blocks of each row") {
  const Tensor scores =
      values({1, 3, 2, 3, -INFINITY, -1, -0.0, 0, 5, NAN, INFINITY, 5, 7, 7, 7, 7}, {4, 4});
  for (const DType dtype : kFloatTypes) {
    const Tensor x = scores.to(dtype).to(device);
    CHECK(numbers_of(Layout::top_k(x, 1, 16).grid()) ==
          Numbers{0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 0});
    CHECK(numbers_of(Layout::top_k(x, 3, 16).grid()) ==
          Numbers{0, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 0});
    CHECK(Layout::top_k(x, 9, 16, {50, 64}) == Layout::full({50, 64}, 16));
    CHECK(Layout::top_k(x, 0, 16).block_count() == 0);
    CHECK(Layout::top_k(x.slice(1, 0, 0), 2, 16).shape() == Shape{64, 0});

    const Tensor many = Tensor::randn({2, 700, 9}, dtype).transpose(1, 2);
    const Tensor ranks = argsort(argsort(many, -1, true));
    CHECK(same(Layout::top_k(many.to(device), 77, 2).grid(), ranks < 77));
  }
  CHECK_ERROR("0 or more blocks", Layout::top_k(scores.to(device), -1, 16));
  CHECK_ERROR("scores", Layout::top_k(scores.to(device), 1, 16, {65, 64}));
  CHECK_ERROR("scores", Layout::top_k(scores.to(DType::i32), 1, 16));
}

TEST_CASE("a layout knows its longest column, and the larger blocks that hold its own") {
  for (const double density : {0.0, 0.002, 0.3}) {
    const Layout layout = random_layout({2, 3, 75, 130}, 2, density);
    CHECK(impl_of(layout).longest_column() == impl_of(layout.transposed()).longest_row());
    for (const int size : {4, 16, 128})
      CHECK(coarsened(layout, size) == Layout::adaption(layout, size));
  }
}
