// Linear layers. Each is one node, Autocast's casts included, so that a gradient is summed straight
// into its operand's own type.
#include <utility>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/fused_layers.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/kernels/dense/matmul.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

constexpr auto kLinearOp = "linear";

const MatmulKernels& kernels_for(const Tensor& x) { return backend(x.device()).matmul; }
Tensor transposed_matrix(const Tensor& matrix) { return transposed_view(matrix, 0, 1); }
Tensor cast(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : copy_of(x, dtype); }

/// The type in which a product of `operands` can give x's gradient.
DType gradient_type(const Tensor& x, DType operands) {
  return x.dtype() == compute_type(operands) ? x.dtype() : operands;
}

/// The operands' type, after checking that they have one.
DType checked_type(const Tensor& x, const LinearWeights& layer) {
  const DType dtype = autocast_type(kLinearOp, "x", x);
  check_operand(kLinearOp, "weight", layer.weight, dtype, x.device());
  if (layer.bias.defined()) check_operand(kLinearOp, "bias", layer.bias, dtype, x.device());
  return dtype;
}

/// What backward needs of y = input weightᵀ + bias, for matrices.
class SavedLayer {
 public:
  /// `input` and `weight` are as the product took them.
  SavedLayer(const LinearWeights& layer, const Tensor& input, const Tensor& weight,
             bool input_learns)
      : input_(saved_if(layer.weight.requires_grad(), input)),
        weight_(saved_if(input_learns, weight)),
        dweight_type_(gradient_type(layer.weight, weight.dtype())),
        bias_learns_(layer.bias.requires_grad()) {}

  /// Undefined unless the input learns.
  Tensor weight() const { return weight_.get(); }

  Tensor dinput(const Tensor& dy, DType dtype, const Shape& shape) const {
    const Tensor matrix = weight();
    if (!matrix.defined()) return {};
    return reshaped(kernels_for(dy).multiply(dy, matrix, {dtype}), shape);
  }

  /// Lets go of the input, so that what follows can have its memory.
  Tensor dweight(const Tensor& dy) {
    const Tensor input = std::exchange(input_, {}).get();
    if (!input.defined()) return {};
    return kernels_for(dy).multiply(transposed_matrix(dy), input, {dweight_type_});
  }

  Tensor dbias(const Tensor& dy) const { return bias_learns_ ? column_sums(dy) : Tensor(); }

 private:
  Saved<Tensor> input_;
  Saved<Tensor> weight_;
  DType dweight_type_;
  bool bias_learns_;
};

Shape result_shape(const Tensor& x, const Tensor& weight) {
  return concatenated(leading(x.shape(), 1), {weight.size(0)});
}

Tensor fused_mlp(const Tensor& x, const LinearWeights& up, const LinearWeights& down,
                 const Tensor& residual, DType dtype) {
  const bool hidden_learns =
      grad_enabled() && (x.requires_grad() || up.weight.requires_grad() || up.bias.requires_grad());
  const Tensor input = as_rows(cast(x, dtype));
  const Tensor up_weight = cast(up.weight, dtype);
  const Tensor down_weight = cast(down.weight, dtype);
  const Activations hidden =
      kernels_for(x).gelu_of_product(input, up_weight, up.bias, hidden_learns);
  Epilogue epilogue{.bias = down.bias};
  if (residual.defined()) epilogue = {residual.dtype(), down.bias, as_rows(residual)};
  const Tensor y = kernels_for(x).multiply(hidden.after, transposed_matrix(down_weight), epilogue);
  return attach_gradient(reshaped(y, result_shape(x, down.weight)),
                         {residual, down.weight, down.bias, up.weight, up.bias, x},
                         [dtype, first = SavedLayer(up, input, up_weight, x.requires_grad()),
                          second = SavedLayer(down, hidden.after, down_weight, hidden_learns),
                          before = Saved(hidden.before), dx_type = gradient_type(x, dtype),
                          shape = x.shape()](const Tensor& dresult) mutable {
                           const Tensor dy = as_rows(contiguous_as(dresult, dtype));
                           Gradients grads{dresult, second.dweight(dy), second.dbias(dy), {}, {},
                                           {}};
                           if (!before.get().defined()) return grads;
                           const Tensor dh = kernels_for(dy).product_times_gelu_slope(
                               dy, second.weight(), std::exchange(before, {}).get());
                           grads[3] = first.dweight(dh);
                           grads[4] = first.dbias(dh);
                           grads[5] = first.dinput(dh, dx_type, shape);
                           return grads;
                         });
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const OpScope scope(kLinearOp, x, weight, bias);
  check_linear_arguments(x, weight, bias);
  const DType dtype = checked_type(x, {weight, bias});
  if (x.numel() == 0 || weight.numel() == 0) {
    const Tensor y = matmul(x, weight.transpose(0, 1));
    return bias.defined() ? y + bias.to(dtype) : y;
  }
  const Tensor input = as_rows(cast(x, dtype));
  const Tensor matrix = cast(weight, dtype);
  const Tensor y = kernels_for(x).multiply(input, transposed_matrix(matrix), {.bias = bias});
  return attach_gradient(
      reshaped(y, result_shape(x, weight)), {weight, bias, x},
      [layer = SavedLayer({weight, bias}, input, matrix, x.requires_grad()),
       dx_type = gradient_type(x, dtype), shape = x.shape()](const Tensor& dresult) mutable {
        const Tensor dy = as_rows(dresult);
        return Gradients{layer.dweight(dy), layer.dbias(dy), layer.dinput(dy, dx_type, shape)};
      });
}

Tensor gelu_mlp(const Tensor& x, const LinearWeights& up, const LinearWeights& down,
                const Tensor& residual) {
  const OpScope scope("gelu_mlp", x, up.weight, up.bias, down.weight, down.bias, residual);
  check_linear_arguments(x, up.weight, up.bias);
  // The hidden layer is as wide as this view.
  check_linear_arguments(transposed_matrix(up.weight), down.weight, down.bias);
  const DType dtype = checked_type(x, up);
  checked_type(x, down);
  if (x.numel() == 0 || down.weight.numel() == 0) {
    const Tensor y = linear(gelu(linear(x, up.weight, up.bias)), down.weight, down.bias);
    return residual.defined() ? residual + y : y;
  }
  if (!residual.defined()) return fused_mlp(x, up, down, {}, dtype);
  check_shape("gelu_mlp", "the residual", residual, result_shape(x, down.weight));
  check_device("gelu_mlp", "the residual", residual, x.device());
  if (residual.dtype() == gradient_type(residual, dtype))
    return fused_mlp(x, up, down, residual, dtype);
  return residual + fused_mlp(x, up, down, {}, dtype);
}

}  // namespace blksprs
