#pragma once

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

/// How each stored element of the layout `from` names an element of the layout `to`. An element
/// names nothing if it is padding, if an index is out of range, or if the block named is absent.
struct Addressing {
  Layout from;
  Layout to;
  /// The values of up to three index tensors on `from`, contiguous, i32 or i64. Where one is
  /// undefined, the element's own coordinate stands.
  Tensor batch_index{};
  Tensor row_index{};
  Tensor col_index{};
  /// The batch entry named is own_batch(the element's) + batch index * batch_step.
  StridedLoop<1> own_batch{};
  int64_t batch_step = 0;
  int64_t batch_extent = 1;
};

class SparseIndexingKernels {
 public:
  virtual ~SparseIndexingKernels() = default;

  /// For each stored element of `from`, the i64 number of the block named, present or not, or -1.
  virtual Tensor named_blocks(const Addressing& addressing) const = 0;
  /// Values on `from`, of any type: those named among `values`, or zero.
  virtual Tensor gather(const Addressing& addressing, const Tensor& values) const = 0;
  /// The adjoint: values on `to`, each the sum of those that name it.
  virtual Tensor scatter_add(const Addressing& addressing, const Tensor& values) const = 0;
  /// For each stored element of `to`, the i64 position of the last element that names it, or -1.
  virtual Tensor last_sources(const Addressing& addressing) const = 0;
};

/// The device of the indices.
inline Device device_of(const Addressing& addressing) {
  if (addressing.batch_index.defined()) return addressing.batch_index.device();
  return (addressing.row_index.defined() ? addressing.row_index : addressing.col_index).device();
}

}  // namespace blksprs
