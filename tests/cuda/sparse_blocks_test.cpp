#include "support/support.hpp"

namespace blksprs::testing {

GPU_TEST("in brief: tiny blocks go to and from a dense tensor in words of every width") {
  for (const int size : {1, 2, 4}) {
    for (const int64_t cols : {1112, 134, 67}) {
      const Tensor grid = Tensor::rand({2, (9 + size - 1) / size, (cols + size - 1) / size}) < 0.6;
      const Layout layout = Layout::from_grid(grid, size, {2, 9, cols});
      for (const DType dtype : {DType::bf16, DType::f64}) {
        CAPTURE(size);
        CAPTURE(cols);
        const Tensor x = Tensor::randn(layout.shape(), dtype);
        const BlksprsTensor own = to_sparse(x.to(Device::cuda()), layout);
        CHECK(numbers_of(own.values()) == numbers_of(to_sparse(x, layout).values()));
        CHECK(numbers_of(to_dense(own, 7)) == numbers_of(to_dense(to_sparse(x, layout), 7)));
      }
    }
  }
}

GPU_TEST("a column spreads over the blocks of a large layout") {
  const Layout layout = Layout::full({2, 1001, 552}, 16);
  const Tensor column = Tensor::randn({2, 1001, 1}, DType::f16);
  const auto spread_on = [&](Device device) {
    return numbers_of(to_sparse(column.to(device).expand(layout.shape()), layout).values());
  };
  CHECK(spread_on(Device::cuda()) == spread_on(Device::cpu()));
}

}  // namespace blksprs::testing
