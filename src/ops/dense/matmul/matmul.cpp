#include "blksprs/ops/matmul.hpp"

#include "blksprs/ops/reduction.hpp"
#include "core/kernels/dense/matmul.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor flipped(const Tensor& x) { return transposed_view(x, x.dim() - 2, x.dim() - 1); }

/// The product of two stacks of matrices, unrecorded.
Tensor product(const Tensor& a, const Tensor& b) {
  const MatmulKernels& kernels = backend(a.device()).matmul;
  if (b.dim() == 2 && a.numel() > 0 && b.numel() > 0) {
    // With one matrix on the right, the left's batch is just more rows.
    if (a.dim() == 2) return kernels.multiply(a, b, {});
    return reshaped(kernels.multiply(as_rows(a), b, {}), product_shape(a, b));
  }
  const Shape batch = broadcast_shapes("matmul", leading(a.shape(), 2), leading(b.shape(), 2));
  const Shape shape = concatenated(batch, {a.size(-2), b.size(-1)});
  if (shape.numel() == 0 || a.size(-1) == 0) return filled(shape, 0, a.dtype(), a.device());
  const auto stacked = [&](const Tensor& x) {
    const Shape full = concatenated(batch, {x.size(-2), x.size(-1)});
    return reshaped(strided_view(x, full, broadcast_strides(x.shape(), x.strides(), full)),
                    {batch.numel(), x.size(-2), x.size(-1)});
  };
  return reshaped(kernels.multiply(stacked(a), stacked(b), {}), shape);
}

/// aᵀ dy in b's shape. It is laid out as b is, so that a transposed weight's gradient needs no
/// copy.
Tensor right_gradient(const Tensor& a, const Tensor& dy, const Shape& shape, bool column_major) {
  if (shape.size() > 2) return sum_to_size(product(flipped(a), dy), shape);
  return column_major ? flipped(product(flipped(as_rows(dy)), as_rows(a)))
                      : product(flipped(as_rows(a)), as_rows(dy));
}

/// For operands that have been checked.
Tensor recorded_product(const Tensor& a, const Tensor& b) {
  if (a.dim() == 1) return recorded_product(a.unsqueeze(0), b).squeeze(b.dim() == 1 ? -1 : -2);
  if (b.dim() == 1) return recorded_product(a, b.unsqueeze(1)).squeeze(-1);
  return attach_gradient(
      product(a, b), {a, b},
      [a_shape = a.shape(), b_shape = b.shape(), column_major = b.strides()[0] == 1,
       a = saved_if(b.requires_grad(), a), b = saved_if(a.requires_grad(), b)](const Tensor& dy) {
        Gradients grads(2);
        if (b.get().defined()) grads[0] = sum_to_size(product(dy, flipped(b.get())), a_shape);
        if (a.get().defined()) grads[1] = right_gradient(a.get(), dy, b_shape, column_major);
        return grads;
      });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  const OpScope scope("matmul", a, b);
  check_min_rank("matmul", "a", a, 1);
  check_min_rank("matmul", "b", b, 1);
  if (a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul", "expected a's columns to match b's rows, got {} and {}", a.shape(), b.shape());
  }
  const Tensor left = autocast_operand("matmul", "a", a);
  return recorded_product(left, operand_like("matmul", "b", b, left));
}

}  // namespace blksprs
