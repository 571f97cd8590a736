#pragma once

#include <span>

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
  /// The adjoint: out[o, index[o, n, i], i] += values[o, n, i], in their type. It starts from
  /// `base` [outer, extent, inner], or from zeros, and adds in the compute type or a wider one.
  virtual Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index,
                             int64_t extent, const Tensor& base = {}) const = 0;
  /// target[o, index[o, n, i], i] = values[o, n, i], of one type. Where several name an element, it
  /// gets one of them: on the CPU and in deterministic mode the last.
  virtual void scatter(const char* op, const Tensor& target, const Tensor& values,
                       const Tensor& index) const = 0;

  /// How often each of 0 to `length` - 1 occurs in a vector of only those integers, in i64.
  virtual Tensor count(const Tensor& x, int64_t length) const;
  /// Copies the pieces, of any types, into the contiguous `joined` one after the other.
  virtual void join(std::span<const Tensor> pieces, int axis, const Tensor& joined) const;
};

}  // namespace blksprs
