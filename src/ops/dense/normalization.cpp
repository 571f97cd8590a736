#include "blksprs/ops/normalization.hpp"

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/fused_layers.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/kernels/dense/normalization.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor rows_if_defined(const Tensor& x) { return x.defined() ? as_rows(x) : x; }

/// From the gradients of the norm and of the sum to those of x, the weight, the bias and the
/// addend.
class Backward {
 public:
  Backward(const NormProblem& problem, const NormResult& result, bool addend_learns)
      : kept_(result.kept),
        statistics_(result.statistics),
        weight_(problem.weight),
        centred_(problem.centred),
        sum_type_(result.sum.dtype()),
        bias_learns_(problem.bias.requires_grad()),
        wants_rounded_(addend_learns && problem.addend.dtype() == problem.result_type) {}

  Gradients operator()(const Tensor& dy, const Tensor& dsum) const {
    const NormGradients grads =
        backend(dy.device())
            .norm.backward({kept_.get(), statistics_, weight_.get(), centred_, sum_type_,
                            as_rows(dy), rows_if_defined(dsum), bias_learns_, wants_rounded_});
    return {reshaped(grads.dx, dy.shape()), grads.dweight, grads.dbias,
            reshaped(grads.rounded.defined() ? grads.rounded : grads.dx, dy.shape())};
  }

 private:
  Saved<Tensor> kept_;
  Tensor statistics_;
  Saved<Tensor> weight_;
  bool centred_;
  DType sum_type_;
  bool bias_learns_;
  bool wants_rounded_;
};

Tensor normalize(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 double eps, bool centred) {
  const OpScope scope(op, x, weight, bias);
  const DType dtype = norm_result_type(op, x, weight, bias, eps);
  if (x.numel() == 0) {
    return attach_gradient(allocate(x.shape(), dtype, x.device()), {x, weight, bias},
                           [width = Shape{x.size(-1)}](const Tensor& dy) {
                             return Gradients{dy, sum_to_size(dy, width), sum_to_size(dy, width)};
                           });
  }
  const NormProblem problem{as_rows(x), {}, weight, bias, eps, centred, dtype};
  const NormResult result = backend(x.device()).norm.forward(problem);
  return attach_gradient(
      reshaped(result.y, x.shape()), {x, weight, bias, {}},
      [backward = Backward(problem, result, false)](const Tensor& dy) { return backward(dy, {}); });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  return normalize("layer_norm", x, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  return normalize("rms_norm", x, weight, {}, eps, false);
}

NormedSum add_and_norm(const Tensor& x, const Tensor& addend, const NormOptions& options) {
  constexpr auto kOp = "add_and_norm";
  const auto& [weight, bias, eps, centred] = options;
  const OpScope scope(kOp, x, addend, weight, bias);
  DType dtype = norm_result_type(kOp, x, weight, bias, eps);
  if (addend.defined()) {
    check_shape(kOp, "the addend", addend, x.shape());
    check_device(kOp, "the addend", addend, x.device());
    dtype = promote(dtype, norm_result_type(kOp, addend, weight, bias, eps));
  }
  if (dtype != DType::f64) dtype = autocast_dtype().value_or(dtype);
  if (x.numel() == 0) {
    const Tensor sum = addend.defined() ? x + addend : x;
    return {sum, normalize(kOp, sum, weight, bias, eps, centred).to(dtype)};
  }
  const NormProblem problem{as_rows(x), rows_if_defined(addend), weight, bias, eps, centred,
                            dtype,      grad_enabled()};
  const NormResult result = backend(x.device()).norm.forward(problem);
  const std::vector<Tensor> recorded =
      attach_gradient(std::vector{reshaped(result.y, x.shape()), reshaped(result.sum, x.shape())},
                      {x, weight, bias, addend},
                      [backward = Backward(problem, result, addend.requires_grad())](
                          const Gradients& grads) { return backward(grads[0], grads[1]); });
  return {recorded[1], recorded[0]};
}

}  // namespace blksprs
