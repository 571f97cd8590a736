#include "nn/gradients.hpp"

#include <algorithm>
#include <cmath>

#include "autograd/anomaly.hpp"
#include "blksprs/nn/optimizers.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/unary.hpp"
#include "core/kernels/dense/optimizer.hpp"
#include "nn/distinct.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {

std::vector<std::vector<Tensor>> gradients_by_device(const std::vector<Tensor>& parameters) {
  DistinctTensors seen;
  std::vector<std::vector<Tensor>> lists;
  for (const Tensor& parameter : parameters) {
    const Tensor grad = parameter.grad();
    if (!seen.add(parameter) || !grad.defined() || grad.numel() == 0) continue;
    const auto list = std::find_if(lists.begin(), lists.end(), [&](const auto& others) {
      return others[0].device() == grad.device();
    });
    (list != lists.end() ? *list : lists.emplace_back()).push_back(grad);
  }
  return lists;
}

Tensor sum_of_squares(const std::vector<Tensor>& grads) {
  return backend(grads[0].device()).optimizer.sum_of_squares(grads);
}

void scale_all(const std::vector<Tensor>& grads, const Tensor& factor) {
  backend(factor.device()).optimizer.scale(grads, factor);
  for (const Tensor& grad : grads) mark_changed(grad);
  for (const Tensor& grad : grads) check_result_for_nan(grad);
}

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm) {
  constexpr auto kOp = "clip_grad_norm";
  const OpScope scope(kOp);
  if (std::isnan(max_norm) || max_norm < 0)
    fail(kOp, "expected max_norm of 0 or more, got {}", max_norm);
  for (const Tensor& parameter : parameters) check_defined(kOp, "a parameter", parameter);
  const auto lists = gradients_by_device(parameters);
  if (lists.empty()) return Tensor::zeros({});
  const std::vector<Tensor>& grads = lists.front();
  check_device(kOp, "every gradient", lists.back()[0], grads[0].device());
  scope.read(grads);

  const Tensor norm = sqrt(sum_of_squares(grads));
  scale_all(grads, minimum(max_norm / (norm + 1e-6), 1));
  DType dtype = DType::f32;
  for (const Tensor& grad : grads) dtype = promote(dtype, grad.dtype());
  return norm.to(dtype);
}

}  // namespace blksprs::nn
