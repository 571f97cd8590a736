// Sparse products in f16 and bf16 on tensor cores, for blocks of 16 or more.
#pragma once

#include "core/kernels/sparse/matmul.hpp"
#include "cuda/runtime/compiler/kernel.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/sparse/matmul/strip_geometry.cuh"

namespace blksprs::cuda {

/// Takes any strides, and picks between the two kernels below.
void multiply_halves(const Context& context, SparseProduct product, const Tensor& out);

// For these, every tensor has 16-byte aligned rows or columns.

namespace ampere {
void multiply_squares(const Context& context, const SparseProduct& product, const Tensor& out);
Variants square_kernels(const SparseProduct& product);
}  // namespace ampere

namespace hopper {

/// Only one of the three matrices may be sparse.
void multiply_strips(const Context& context, const SparseProduct& product, const Tensor& out);
Variants strip_kernels(const SparseProduct& product);

/// Whether the factor's outer axis is the adjacent one, and not its depth.
inline bool is_turned(const Factor& factor) {
  return factor.layout.defined() ? factor.transposed : factor.data.strides()[2] != 1;
}

inline const Factor& wide_factor(const SparseProduct& product) {
  return product.a.layout.defined() ? product.b : product.a;
}
inline const Factor& narrow_factor(const SparseProduct& product) {
  return product.a.layout.defined() ? product.a : product.b;
}

/// Gathering small pieces along the adjacent axis would use a fraction of each cache line, so such
/// a factor is transposed first.
inline bool needs_turning(const SparseProduct& product) {
  return product.block_size < kStep && is_turned(wide_factor(product)) == product.out.defined();
}

}  // namespace hopper
}  // namespace blksprs::cuda
