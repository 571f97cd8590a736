#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// Rows that lie group after group: row r is the matrix's row `index[r]` or, without an index, r.
struct GroupedRows {
  int64_t count() const { return index.defined() ? index.numel() : matrix.size(0); }

  Tensor matrix;
  /// Contiguous i32, inside the matrix.
  Tensor index{};
};

/// Operands have one floating type, and no extent is 0. `counts` is contiguous i64, and is checked.
class GroupedKernels {
 public:
  virtual ~GroupedKernels() = default;

  /// Each row times its group's matrix in `weights`, [groups, in, out]. If `places` is defined, it
  /// is a permutation in i32, and row r of the product goes to the result's row `places[r]`.
  virtual Tensor multiply(const GroupedRows& x, const Tensor& weights, const Tensor& counts,
                          const Tensor& places) const = 0;
  /// aᵀ b over each group's rows, [groups, a's columns, b's columns].
  virtual Tensor multiply_transposed(const GroupedRows& a, const GroupedRows& b,
                                     const Tensor& counts) const = 0;
};

}  // namespace blksprs
