#include "core/kernels/dense/reduction.hpp"

#include "core/kernels/backend.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

Tensor ReductionKernels::mean(const Tensor& x) const {
  Tensor means = allocate({x.size(0), x.size(2)}, x.dtype(), x.device());
  apply(ElementOp::div, x.dtype(), means, {reduce(ReduceOp::sum, x), x.size(1)});
  return means;
}

Tensor column_sums(const Tensor& matrix) {
  const Tensor stack = reshaped(matrix, with_rank(matrix.shape(), 3));
  return reshaped(backend(matrix.device()).reduction.reduce(ReduceOp::sum, stack), {stack.size(2)});
}

}  // namespace blksprs
