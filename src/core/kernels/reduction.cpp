#include "core/kernels/reduction.hpp"

#include "core/backend.hpp"
#include "core/copy.hpp"
#include "core/shapes.hpp"

namespace blksprs {

Tensor column_sums(const Tensor& matrix) {
  const Tensor stack = reshaped(matrix, with_rank(matrix.shape(), 3));
  return reshaped(backend(matrix.device()).reduction.reduce(ReduceOp::sum, stack), {stack.size(2)});
}

}  // namespace blksprs
