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

Input sparse(const Shape& shape, int block_size) {
  return [=] { return BlksprsTensor::randn(random_layout(shape, block_size, 0.6), DType::f64); };
}

}  // namespace blksprs::testing
