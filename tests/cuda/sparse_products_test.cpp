// Each way to a sparse product gives what the CPU does, also for operands that are not finite.
#include <cmath>
#include <limits>

#include "kernel_names.hpp"
#include "large/repeated.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

using Product = std::function<Tensor(const Tensor&, const Tensor&)>;

/// Sparse on the left, on the right, beside a transposed factor, and throughout.
std::vector<Product> products_on(const Shape& of_a, const Shape& of_b, const Shape& of_c,
                                 const std::function<Layout(const Shape&)>& layout) {
  const Layout left = layout(of_a);
  const Layout right = layout(of_b);
  const Layout turned = layout(right.transposed().shape());
  const Layout out = layout(of_c);
  return {[=](const Tensor& x, const Tensor& y) { return matmul(to_sparse(x, left), y); },
          [=](const Tensor& x, const Tensor& y) { return matmul(x, to_sparse(y, right)); },
          [=](const Tensor& x, const Tensor& y) {
            return matmul(to_sparse(y.transpose(-1, -2), turned), x.transpose(-1, -2));
          },
          [=](const Tensor& x, const Tensor& y) {
            return matmul(to_sparse(x, left), to_sparse(y, right), out).values();
          }};
}

/// With an infinity in that row of a, and a NaN in that column of b.
void check_not_finite(const std::string& kernel, int block_size, const Shape& of_a,
                      const Shape& of_b, int64_t line, DType dtype) {
  INFO(kernel, " in ", to_string(dtype), ", blocks of ", block_size);
  Tensor a = Tensor::randn(of_a, dtype);
  Tensor b = Tensor::randn(of_b, dtype);
  a.select(-2, line).select(-1, 7).fill_(std::numeric_limits<double>::infinity());
  b.select(-1, line).select(-1, 90).fill_(std::nan(""));
  // Only a layout from the CPU can be merged.
  const Device home = kernel == "merge_blocks" ? Device::cpu() : Device::cuda();
  const auto layout = [&](const Shape& shape) {
    return Layout::from_grid(random_layout(shape, block_size, 0.6).grid().to(home), block_size,
                             shape);
  };
  for (const Product& product : products_on(of_a, of_b, matmul(a, b).shape(), layout)) {
    Tensor got;
    const auto on_gpu = [&] { got = product(a.to(Device::cuda()), b.to(Device::cuda())); };
    CHECK(kernels_of(kernel, on_gpu).starts_with(kernel));
    check_close(got, product(a, b), dtype == DType::bf16 ? 1e-2 : 1e-4);
  }
}

int64_t launches_of_squares(const std::function<void()>& call) {
  const Profiler profiler(Device::cuda());
  call();
  int64_t launches = 0;
  for (const KernelProfile& kernel : profiler.kernels())
    launches += kernel.name.starts_with("sparse_matmul_squares") ? kernel.launches : 0;
  return launches;
}

/// Two full block rows and columns, among nearly empty ones.
Layout with_long_lines(const Shape& shape, int block_size) {
  const Tensor places = Tensor::arange(shape.back());
  return Pattern::global((places == 300) | (places == shape.back() - 1)).layout(block_size) |
         random_layout(shape, block_size, 0.01);
}

}  // namespace

GPU_TEST("in brief: many small blocks take the dense product, and absent ones still take no part") {
  check_not_finite("sparse_matmul_mend", 2, {301, 333}, {333, 315}, 0, DType::f32);
  check_not_finite("sparse_matmul_mend", 2, {2, 301, 333}, {333, 315}, 5, DType::bf16);
  check_not_finite("sparse_matmul_mend", 2, {2, 1, 301, 333}, {2, 333, 315}, 0, DType::f64);
}

GPU_TEST("in brief: small blocks are merged, and absent ones still take no part") {
  const TileGuard largest(256);
  check_not_finite("merge_blocks", 8, {2, 101, 133}, {133, 115}, 5, DType::bf16);
  check_not_finite("merge_blocks", 1, {101, 133}, {2, 133, 115}, 0, DType::f32);
}

GPU_TEST("in brief: f32 products on tensor cores keep an infinity") {
  for (const int size : {16, 64})
    check_not_finite("sparse_matmul_squares", size, {2, 101, 133}, {133, 115}, 77, DType::f32);
}

GPU_TEST("a band of small blocks is merged without being asked") {
  const auto a =
      BlksprsTensor::randn(Pattern::window(16384, 100).layout(4), {DType::bf16, Device::cuda()});
  const Tensor b = Tensor::randn({16384, 512}, a.values().options());
  CHECK(kernels_of("merge", [&] { matmul(a, b); }) == "merge_blocks<f32>");
}

GPU_TEST("in brief: long rows and columns of a sparse factor are cut") {
  const TileGuard squares(128);
  const auto check = [](const Shape& of_a, const Shape& of_b, int block_size, DType dtype) {
    INFO(to_string(dtype), ", blocks of ", block_size);
    const auto a = BlksprsTensor::randn(with_long_lines(of_a, block_size), {dtype, Device::cuda()});
    const Tensor b = Tensor::randn(of_b, a.values().options()) / 64;
    CHECK(launches_of_squares([&] { matmul(a, b); }) == 2);
    const auto on_the_left = [](const BlksprsTensor& x, const Tensor& y) { return matmul(x, y); };
    const auto on_the_right = [](const BlksprsTensor& x, const Tensor& y) {
      return matmul(y.transpose(-1, -2), x);
    };
    check_ok(check_against_reference(on_the_left, a, b));
    check_ok(check_against_reference(on_the_right, a, b));
  };
  check({2500, 2500}, {2, 2500, 21}, 16, DType::f64);
  check({2, 2500, 2500}, {2, 2500, 70}, 128, DType::f32);
  check({2500, 2500}, {2500, 40}, 64, DType::bf16);
}

TEST_CASE("cuda: at large: a product goes by blocks if the GPU has no room for a dense copy" *
          doctest::skip(!large_tests_wanted())) {
  const auto a = BlksprsTensor::ones(Layout::full({8192, 8192}, 16), {DType::bf16, Device::cuda()});
  const Tensor b = Tensor::ones({8192, 1024}, a.values().options());
  const auto multiply = [&] { CHECK(sum(matmul(a, b) != 8192).item<int>() == 0); };
  const Enabled by_estimates(set_deterministic);
  CHECK(kernels_of("mend", multiply) == "sparse_matmul_mend<f32>");
  {
    const TileGuard loads_its_kernel(256);
    multiply();
  }
  std::vector<Tensor> ballast;
  const auto fill = [&] {
    while (true) ballast.push_back(Tensor::empty({16 << 20}, {DType::f32, Device::cuda()}));
  };
  CHECK_ERROR("out of GPU memory", fill());
  ballast.pop_back();
  CHECK(kernels_of("mend", multiply).empty());
  ballast.clear();
  empty_cache();
}
