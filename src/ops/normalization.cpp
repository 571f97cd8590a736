#include "blksprs/ops/normalization.hpp"

#include "blksprs/ops/reduction.hpp"
#include "core/kernels/norm.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

Tensor normalize(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 double eps, bool centred) {
  const OpScope scope(op, x, weight, bias);
  const DType dtype = norm_result_type(op, x, weight, bias, eps);
  const Shape width{x.size(-1)};
  if (x.numel() == 0) {
    return attach_gradient(allocate(x.shape(), dtype, x.device()), {x, weight, bias},
                           [width](const Tensor& dy) {
                             return Gradients{dy, sum_to_size(dy, width), sum_to_size(dy, width)};
                           });
  }

  const Tensor rows = as_rows(x);
  const NormResult result =
      backend(x.device()).norm.forward({rows, weight, bias, eps, centred, dtype});
  return attach_gradient(
      reshaped(result.y, x.shape()), {x, weight, bias},
      [centred, width, statistics = result.statistics, rows = Saved(rows), weight = Saved(weight),
       bias_learns = bias.requires_grad()](const Tensor& dy) {
        const NormGradients grads =
            backend(dy.device())
                .norm.backward(rows.get(), weight.get(), centred, statistics, as_rows(dy));
        return Gradients{reshaped(grads.dx, dy.shape()), grads.dweight,
                         bias_learns ? sum_to_size(dy, width) : Tensor()};
      });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  return normalize("layer_norm", x, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  return normalize("rms_norm", x, weight, {}, eps, false);
}

}  // namespace blksprs
