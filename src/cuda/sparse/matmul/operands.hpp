// What the ways to a sparse product ask about its three matrices.
#pragma once

#include "blksprs/runtime.hpp"
#include "core/kernels/sparse/matmul.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// Whether the factor's outer axis is the adjacent one, and not its depth.
inline bool is_turned(const Factor& factor) {
  if (factor.layout.defined()) return factor.transposed;
  return factor.data.strides()[1] == 1 && factor.data.strides()[2] != 1;
}

inline bool takes_tf32(const SparseProduct& product) {
  return product.a.data.dtype() == DType::f32 && tf32_enabled();
}

inline bool has_one_sparse_matrix(const SparseProduct& product) {
  return product.a.layout.defined() + product.b.layout.defined() + product.out.defined() == 1;
}

// If only one matrix is sparse. The narrow factor is that one, or else b.
inline const Factor& wide_factor(const SparseProduct& product) {
  return product.a.layout.defined() ? product.b : product.a;
}
inline const Factor& narrow_factor(const SparseProduct& product) {
  return product.a.layout.defined() ? product.a : product.b;
}
/// Whether the blocks cut the wide factor into pieces along its adjacent axis.
inline bool is_cut_along_lines(const SparseProduct& product) {
  return is_turned(wide_factor(product)) == product.out.defined();
}
inline int64_t wide_extent_of(const SparseProduct& product) {
  return product.a.layout.defined() ? product.cols : product.rows;
}

/// The share of its blocks that a matrix has. A dense one has no layout.
inline double share_of(const Layout& layout) { return layout.defined() ? layout.density() : 1; }

/// Of the product, if all three were dense.
inline double dense_megaflops(const SparseProduct& product) {
  return 2e-6 * static_cast<double>(product.batch_count * product.rows) *
         static_cast<double>(product.cols * product.depth);
}

/// The depth that an element of the result sums over, on average.
inline double mean_depth(const SparseProduct& product) {
  return static_cast<double>(product.depth) * share_of(product.a.layout) *
         share_of(product.b.layout);
}

int64_t matrix_count(const Factor& factor);
/// The most blocks in a row of a sparse factor, or a bound on that.
int64_t longest_row_of(const Factor& factor);

/// Uninitialised.
Tensor allocate_result(const Context& context, const SparseProduct& product);

/// Calls `fill` with matrices whose rows or columns are aligned to 16 bytes, and gives the result.
Tensor with_aligned_matrices(const Context& context, SparseProduct product,
                             void (*fill)(const Context&, const SparseProduct&, const Tensor& c));

}  // namespace blksprs::cuda
