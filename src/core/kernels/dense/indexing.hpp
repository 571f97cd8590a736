#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs {

/// `index` is i32 or i64, [outer or 1, count, inner or 1]. `op`, a string literal, names
/// the caller in the Error for an index out of range, which touches no memory. If `op` is null,
/// such an index gathers zero or is dropped, in silence.
class IndexingKernels {
 public:
  virtual ~IndexingKernels() = default;

  /// out[o, n, i] = x[o, index[o, n, i], i].
  virtual Tensor gather(const char* op, const Tensor& x, const Tensor& index) const = 0;
  /// The adjoint: out[o, index[o, n, i], i] += values[o, n, i], from zeros [outer, extent, inner],
  /// in the compute type of `values`.
  virtual Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index,
                             int64_t extent) const = 0;
};

}  // namespace blksprs
