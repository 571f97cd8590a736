#include "autograd/anomaly.hpp"

#include <algorithm>
#include <cmath>

#include "core/kernels/backend.hpp"
#include "core/kernels/dense/reduction.hpp"
#include "core/kernels/sparse/blocks.hpp"
#include "core/kernels/sparse/layouts.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/settings.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"

namespace blksprs {
namespace {

bool has_nan(const Tensor& x) {
  if (!x.defined() || !is_floating(x.dtype()) || x.numel() == 0) return false;
  const Tensor flat = reshaped(x, {1, x.numel(), 1});
  return std::isnan(backend(x.device()).reduction.reduce(ReduceOp::max, flat).item<double>());
}

Shape first_nan(const Tensor& x) {
  const Tensor flags = allocate(x.shape(), DType::boolean, x.device());
  apply(ElementOp::not_equal, x.dtype(), flags, {x, x});
  const Tensor positions = backend(x.device()).layouts.true_positions(flags);
  return coordinates_of(x.shape(), slice_view(positions, 0, 0, 1).item<int64_t>());
}

std::string_view name_of(const OpCall& call) {
  return call.name.empty() || call.name == kUnnamedOp ? "attach_gradient" : call.name;
}

}  // namespace

void check_result_for_nan(const Tensor& result, std::span<const Tensor> inputs) {
  if (!thread_settings().detects_nan || !thread_settings().results_are_final) return;
  const auto is_viewed = [&](const Tensor& x) {
    return x.defined() && impl_of(x).storage == impl_of(result).storage;
  };
  if (std::ranges::any_of(inputs, is_viewed) || !has_nan(result)) return;
  fail(name_of(OpScope::current()), "a NaN at {} of its result of shape {}{}", first_nan(result),
       result.shape(), std::ranges::any_of(inputs, has_nan) ? "; an input had one already" : "");
}

void check_gradient_for_nan(const OpCall& sender, const Tensor& grad, const Slot& slot) {
  if (!thread_settings().detects_nan) return;
  const Tensor real = slot.padded_layout.defined()
                          ? backend(slot.device).blocks.zero_padding(grad, slot.padded_layout)
                          : grad;
  if (!has_nan(real)) return;
  fail("backward", "a NaN from {}, at {} of a gradient of shape {}", name_of(sender),
       first_nan(real), real.shape());
}

}  // namespace blksprs
