#include "core/kernels/matmul.hpp"

#include "core/copy.hpp"
#include "core/shapes.hpp"

namespace blksprs {

Tensor MatmulKernels::multiply_matrices(const Tensor& a, const Tensor& b,
                                        const Epilogue& epilogue) const {
  const auto as_stack = [](const Tensor& x) {
    return strided_view(x, with_rank(x.shape(), 3), with_rank(x.strides(), 3));
  };
  return reshaped(multiply(as_stack(a), as_stack(b), epilogue), {a.size(0), b.size(1)});
}

Activations MatmulKernels::gelu_of_product(const Tensor& x, const Tensor& weight,
                                           const Tensor& bias, bool for_backward) const {
  const Tensor before = multiply_matrices(x, transposed_view(weight, 0, 1), {.bias = bias});
  const Tensor after = for_backward ? allocate_like(before) : before;
  apply(ElementOp::gelu, x.dtype(), after, {before});
  return {for_backward ? before : Tensor(), after};
}

Tensor MatmulKernels::product_times_gelu_slope(const Tensor& dy, const Tensor& weight,
                                               const Tensor& before) const {
  Tensor result = multiply_matrices(dy, weight);
  apply(ElementOp::gelu_grad, dy.dtype(), result, {before, result});
  return result;
}

}  // namespace blksprs
