#pragma once

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

/// One side of a product, as a stack of matrices [outer, depth].
struct Factor {
  /// Dense [batch, outer, depth], with any strides; or the values of a sparse tensor.
  Tensor data;
  /// Undefined for a dense factor.
  Layout layout{};
  /// Whether the factor is the transpose of that sparse tensor, which is read in place.
  bool transposed = false;
  /// From the result's batch index to this factor's.
  BatchMap batch{};
};

/// c = a bᵀ. At least one of the three is sparse, and those that are have blocks of `block_size`.
struct SparseProduct {
  Factor a;
  Factor b;
  /// Undefined for a dense result.
  Layout out;
  int block_size;
  // None is 0.
  int64_t batch_count;
  int64_t rows;
  int64_t cols;
  int64_t depth;
};

class SparseMatmulKernels {
 public:
  virtual ~SparseMatmulKernels() = default;

  /// The values on `out`, or a dense [batch_count, rows, cols], of the factors' floating type.
  virtual Tensor multiply(const SparseProduct& product) const = 0;
};

}  // namespace blksprs
