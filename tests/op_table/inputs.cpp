#include "op_table/op_case.hpp"

namespace blksprs::testing {

Input normal(const Shape& shape, double spread, double centre) {
  return [=] { return Tensor::randn(shape, DType::f64) * spread + centre; };
}

Input positive(const Shape& shape) {
  return [=] { return Tensor::rand(shape, DType::f64) * 2 + 0.25; };
}

Input indices(const Shape& shape, int64_t extent, DType dtype) {
  return [=] { return (Tensor::rand(shape, DType::f64) * extent).to(dtype); };
}

Input flags(const Shape& shape) {
  return [=] { return Tensor::rand(shape) < 0.5; };
}

Tensor scattered(const Shape& shape, int64_t count, int variant) {
  std::vector<uint64_t> numbers(shape.numel());
  for (size_t n = 0; n < numbers.size(); ++n) {
    numbers[n] = ((n + 1) * (n + 7 + variant) * 0x9E3779B97F4A7C15 >> 40) % count;
  }
  return Tensor::from_vector(numbers, shape, DType::i64);
}

Layout fixed_layout(const Shape& shape, int block_size, int variant) {
  const Shape grid = Layout::full(shape, block_size).grid().shape();
  const Tensor is_first = Tensor::arange(grid.numel()).reshape(grid) == 0;
  return Layout::from_grid((scattered(grid, 5, variant) < 3) | is_first, block_size, shape);
}

Input sparse(const Shape& shape, int block_size, int variant, double spread) {
  return [=] {
    return BlksprsTensor::randn(fixed_layout(shape, block_size, variant), DType::f64) * spread;
  };
}

Input sparse_indices(const Shape& shape, int block_size, int64_t extent, DType dtype) {
  return [=] {
    return to_sparse(indices(shape, extent, dtype)().dense(), fixed_layout(shape, block_size));
  };
}

}  // namespace blksprs::testing
