#include "core/kernels/dense/matmul.hpp"

#include "core/tensor/copy.hpp"

namespace blksprs {

Activations MatmulKernels::gelu_of_product(const Tensor& x, const Tensor& weight,
                                           const Tensor& bias, bool for_backward) const {
  const Tensor before = multiply(x, transposed_view(weight, 0, 1), {.bias = bias});
  const Tensor after = for_backward ? allocate_like(before) : before;
  apply(ElementOp::gelu, x.dtype(), after, {before});
  return {for_backward ? before : Tensor(), after};
}

Tensor MatmulKernels::product_times_gelu_slope(const Tensor& dy, const Tensor& weight,
                                               const Tensor& before) const {
  Tensor result = multiply(dy, weight, {});
  apply(ElementOp::gelu_grad, dy.dtype(), result, {before, result});
  return result;
}

}  // namespace blksprs
