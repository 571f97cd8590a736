// Properties over random shapes, and the cases that have broken other libraries.
#include <random>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

/// Seeded random problems of any block size, raggedness, density and batch axes.
class Problem {
 public:
  Problem(int seed, Device device)
      : random_(seed), options_{DType::f64, device}, size_(1 << seed % 7) {
    manual_seed(seed);
    for (int64_t axes = up_to(2); axes > 0; --axes) batch_.push_back(1 + up_to(2));
  }

  int64_t up_to(int64_t most) { return static_cast<int64_t>(random_() % (most + 1)); }
  int64_t extent() { return up_to(1) == 0 ? size_ * (1 + up_to(2)) : 1 + up_to(3 * size_); }

  /// Born on the problem's device.
  Layout layout(int64_t rows, int64_t cols) {
    Shape shape = batch_;
    shape.push_back(rows);
    shape.push_back(cols);
    const Tensor grid = Tensor::rand(Layout::full(shape, size_).grid().shape(), options_);
    return Layout::from_grid(grid * 4 < up_to(4), size_, shape);
  }

  BlksprsTensor random(const Layout& layout) const {
    return BlksprsTensor::randn(layout, options_);
  }

  BlksprsTensor indices(const Layout& layout, int64_t extent) const {
    return to_sparse((Tensor::rand(layout.shape(), options_) * extent).to(DType::i64), layout);
  }

 private:
  std::mt19937 random_;
  Options options_;
  int size_;
  Shape batch_;
};

void check_same(const BlksprsTensor& a, const BlksprsTensor& b) {
  CHECK(a.layout() == b.layout());
  check_close(a.values(), b.values(), 1e-10);
}

}  // namespace

DEVICE_TEST("random sparse tensors survive round trips") {
  for (int seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    Problem problem(seed, device);
    const int64_t parts = 1 + problem.up_to(2);
    const int64_t rows = parts * problem.extent();
    const BlksprsTensor x = problem.random(problem.layout(rows, parts * problem.extent()));
    check_same(to_sparse(to_dense(x, 7), x.layout()), x);
    check_same(transpose(transpose(x)), x);
    check_same(adapt_layout(adapt_layout(x, 1 << problem.up_to(8)), x.layout()), x);
    const int dim = -1 - seed % 2;
    check_close(to_dense(merge(split(x, parts, dim), parts, dim)).reshape(x.shape()), to_dense(x));
  }
}

DEVICE_TEST("random sparse ops are adjoint in pairs") {
  for (int seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    Problem problem(seed, device);
    const int64_t rows = problem.extent();
    const BlksprsTensor x = problem.random(problem.layout(rows, problem.extent()));
    const BlksprsTensor y = problem.random(problem.layout(rows, x.size(-1)));
    const int dim = static_cast<int>(problem.up_to(x.dim() - 1));
    const BlksprsTensor index = problem.indices(y.layout(), x.size(dim));
    check_close(sum(gather(x, dim, index) * y), sum(x * scatter_reduce(y, dim, index, x.layout())),
                1e-10);
    const Layout reached = Layout::distribution(index, dim, x.shape());
    check_close(sum(scatter_reduce(y, dim, index, reached)), sum(y), 1e-10);
    const Tensor column = row_wise_sum(y);
    check_close(sum(row_wise_add(x * 0, column) * x), sum(row_wise_sum(x) * column), 1e-10);
  }
}

GPU_TEST("the blocks that very many indices address take little memory to find") {
  const Shape shape{8208, 8192};
  Tensor places = Tensor::zeros(shape, {DType::i32, Device::cuda()});
  places[8207][8191] = 16;
  const BlksprsTensor index = to_sparse(places, Layout::full(shape, 16));
  empty_cache();
  reset_peak_memory();
  const size_t before = memory_stats().reserved;
  const Layout reached = Layout::distribution(index, 1, shape);
  CHECK(memory_stats().peak_reserved - before < 32 * shape.numel());
  CHECK(reached.block_count() == 8208 / 16 + 1);
  CHECK(reached.blocks().back() == Block(8207 / 16, 1));
}

DEVICE_TEST("random sparse chains equal the dense ones, gradients too") {
  for (int seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    Problem problem(seed, device);
    const std::array extents{problem.extent(), problem.extent(), problem.extent()};
    const BlksprsTensor a =
        problem.random(problem.layout(extents[0], extents[1])).set_requires_grad();
    const BlksprsTensor b =
        problem.random(problem.layout(extents[1], extents[2])).set_requires_grad();
    const Layout out = problem.layout(extents[0], extents[2]);
    const Tensor sparse = to_dense(matmul(softmax(matmul(a, b, out)), transpose(b)) + a);
    const Tensor scores =
        where(stored_elements(out).to(device), matmul(to_dense(a), to_dense(b)), -INFINITY);
    const Tensor dense = matmul(softmax(scores), to_dense(b).transpose(-2, -1)) + to_dense(a);
    check_close(sparse, dense, 1e-10);
    const Tensor upstream = Tensor::randn(dense.shape(), dense.options());
    check_close(cat(gradients(sparse, {a.values(), b.values()}, upstream)),
                cat(gradients(dense, {a.values(), b.values()}, upstream)), 1e-10);
  }
}

DEVICE_TEST("a product is exactly zero wherever nothing contributes") {
  const Layout full = Layout::full({48, 48}, 16);
  for (const DType dtype : kFloatTypes) {
    for (const Layout& layout : {Layout::from_blocks({48, 48}, 16, {{0, 0}, {2, 2}}),
                                 Layout::from_blocks({48, 48}, 16, {})}) {
      const BlksprsTensor a = BlksprsTensor::ones(layout, {dtype, device});
      const Tensor b = Tensor::ones({48, 48}, {dtype, device, true});
      check_close(to_dense(matmul(a, a, full)), stored_elements(layout).to(DType::f64) * 16);
      const Tensor rows =
          amax(stored_elements(layout), 1, true).expand({48, 48}).to(DType::f64) * 16;
      check_close(matmul(a, b), rows);
      check_close(gradients(sum(matmul(a, b)), {b})[0], rows);
    }
    for (const int depth : {16, 48, 50}) {
      const Tensor ones = Tensor::ones({32, depth}, {dtype, device});
      const BlksprsTensor c =
          matmul(ones, ones.transpose(0, 1), Layout::from_blocks({32, 32}, 16, {{0, 1}, {1, 0}}));
      check_close(c.values(), Tensor::full({2, 16, 16}, depth));
    }
    const Tensor infinite = Tensor::full({20, 20}, INFINITY, {dtype, device});
    CHECK(sum(matmul(infinite, infinite, Layout::full({20, 20}, 16)).values() != 0).item<int>() ==
          400);
  }
}

DEVICE_TEST("each head has its own layout") {
  for (int seed = 0; seed < 20; ++seed) {
    const Layout layout = random_layout({8, 64, 64}, 1 << seed % 5, 0.5);
    const Tensor q = Tensor::randn({8, 64, 16}, device);
    const auto scores = [&](const Tensor& x) { return matmul(x, x.transpose(1, 2), layout); };
    CHECK(scores(q).values().size(0) == layout.block_count());
    check_close(to_dense(scores(q)),
                matmul(q, q.transpose(1, 2)) * stored_elements(layout).to(device), 2e-5);
    check_ok(check_against_reference(scores, q));
  }
}

DEVICE_TEST("sparse sums of half precision accumulate in f32") {
  for (const auto& [dtype, expected] : {std::pair(DType::f16, 35008), {DType::bf16, 35072}}) {
    const BlksprsTensor halves =
        BlksprsTensor::ones(Layout::full({1, 70000}, 16), {dtype, device}) * 0.5;
    const BlksprsTensor zeros = BlksprsTensor::zeros(halves.layout(), {DType::i32, device});
    BlksprsTensor one = BlksprsTensor::ones(Layout::full({1, 1}, 16), {dtype, device, true});
    repeat(one, {1, 70000}).backward(halves);
    CHECK(row_wise_sum(halves).item<int>() == expected);
    CHECK(sum(scatter_reduce(halves, 1, zeros, one.layout())).item<int>() == expected);
    CHECK(sum(one.grad()).item<int>() == expected);
  }
}

DEVICE_TEST("sparse softmax is stable for extreme and for long rows") {
  const auto f = [](const BlksprsTensor& x) { return softmax(x); };
  const Tensor offsets = ((Tensor::arange(16, device) < 8).to(DType::f32) * 2e4 - 1e4).unsqueeze(1);
  for (const int width : {16, 48, 200000}) {
    const BlksprsTensor x = BlksprsTensor::randn(Layout::full({16, width}, 16), device) + offsets;
    check_ok(check_against_reference(f, x));
    check_close(row_wise_sum(softmax(x)), Tensor::ones({16, 1}), 1e-5);
  }
}

DEVICE_TEST("a row's NaNs share its maximum's gradient") {
  BlksprsTensor x = to_sparse(values({NAN, 7, NAN}, {1, 3}).to(device), Layout::full({1, 3}, 2));
  row_wise_max(x.set_requires_grad()).backward();
  CHECK(numbers_of(to_dense(x.grad())) == Numbers{0.5, 0, 0.5});
}

DEVICE_TEST("a row's ties share its maximum's gradient, and padding has no part") {
  BlksprsTensor x =
      to_sparse(values({0, -1, 0}, {1, 3}).to(device), Layout::full({1, 3}, 2)).set_requires_grad();
  row_wise_max(x).backward();
  CHECK(numbers_of(to_dense(x.grad())) == Numbers{0.5, 0, 0.5});
}

TEST_CASE("a sparse tensor of 2^24 by 2^24 costs only its blocks") {
  constexpr int64_t kSide = 1 << 24;
  const size_t before = memory_stats(Device::cpu()).in_use;
  reset_peak_memory(Device::cpu());
  std::mt19937 random(1);
  std::vector<Block> blocks;
  for (int cluster = 0; cluster < 5000; ++cluster) {
    const std::array corner{random() % (kSide / 16 - 1), random() % (kSide / 16 - 1)};
    for (int n = 0; n < 4; ++n) blocks.emplace_back(corner[0] + n / 2, corner[1] + n % 2);
  }
  const BlksprsTensor x = BlksprsTensor::randn(Layout::from_blocks({kSide, kSide}, 16, blocks),
                                               {.requires_grad = true});
  const BlksprsTensor y = softmax(matmul(x, transpose(x)) / 32);
  sum(y * y).backward();
  CHECK(sum(y).item<double>() == doctest::Approx(32 * 5000).epsilon(0.02));
  CHECK(sum(abs(x.grad())).item<double>() > 1);
  CHECK(memory_stats(Device::cpu()).peak_reserved - before < 512 << 20);
}

DEVICE_TEST("in brief: gather and scatter along rows of thousands of block columns") {
  const auto f = [](const BlksprsTensor& x, const BlksprsTensor& at) { return gather(x, -1, at); };
  const NoValidation unchecked;
  for (const double density : {0.05, 0.6}) {
    const Layout layout = random_layout({2, 10, 20001}, 8, density);
    const Tensor beyond_both_ends = Tensor::rand(layout.shape()) * 20011 - 5;
    for (const DType index_type : {DType::i32, DType::i64}) {
      const BlksprsTensor index = to_sparse(beyond_both_ends.to(index_type), layout).to(device);
      for (const DType dtype : {DType::f32, DType::bf16})
        check_ok(check_against_reference(f, BlksprsTensor::randn(layout, {dtype, device}), index));
    }
  }
}

GPU_TEST("sparse products use TF32 only on request") {
  const TileGuard by_blocks(64);
  for (const int size : {16, 32, 64}) {
    const BlksprsTensor a =
        BlksprsTensor::randn(random_layout({2, 200, 150}, size, 0.7), Device::cuda());
    const auto f = [](const BlksprsTensor& x, const Tensor& y) { return matmul(x, y); };
    const Tensor b = Tensor::randn({150, 90}, Device::cuda());
    CHECK(check_against_reference(f, a, b).max_error < 2e-5);
    const Enabled tf32(set_tf32);
    const CheckReport report = check_against_reference(f, a, b);
    check_ok(report);
    CHECK(report.max_error > 2e-5);
  }
}

GPU_TEST("scatter_reduce is bit-identical in deterministic mode") {
  const Enabled deterministic(set_deterministic);
  const Layout layout = random_layout({100, 300}, 16, 0.7);
  const BlksprsTensor x = BlksprsTensor::randn(layout, Device::cuda());
  const BlksprsTensor index =
      to_sparse((Tensor::rand({100, 300}, Device::cuda()) * 40).to(DType::i32), layout);
  const auto f = [&](const BlksprsTensor& source, const BlksprsTensor& places) {
    return scatter_reduce(source, 1, places, layout);
  };
  for (int run = 0; run < 10; ++run) check_close(f(x, index).values(), f(x, index).values());
  check_ok(check_against_reference(f, x, index));
}
