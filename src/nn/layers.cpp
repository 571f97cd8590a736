#include "blksprs/nn/layers.hpp"

#include <cmath>

#include "blksprs/autograd.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/dropout.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/normalization.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rows.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "nn/initial_values.hpp"

namespace blksprs::nn {

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options) {
  check_positive("Linear", "in", in);
  check_positive("Linear", "out", out);
  const auto inputs = static_cast<double>(in);
  weight = add_parameter("weight", initial_values({out, in}, inputs), &Linear::weight);
  bias =
      add_parameter("bias", options.bias ? initial_values({out}, inputs) : Tensor(), &Linear::bias);
  add_parameter("lora_down", {}, &Linear::lora_down);
  add_parameter("lora_up", {}, &Linear::lora_up);
}

Tensor Linear::operator()(const Tensor& x) const {
  Tensor y = linear(x, weight, bias);
  return has_lora() ? y + linear(linear(x, lora_down) * lora_scale_, lora_up) : y;
}

BlksprsTensor Linear::operator()(const BlksprsTensor& x) const {
  return linear(x, has_lora() ? corrected_weight() : weight, bias);
}

void Linear::add_lora(const LoraOptions& options) {
  constexpr auto kOp = "Linear::add_lora";
  if (has_lora()) fail(kOp, "this layer has a correction already; merge that first");
  check_positive(kOp, "rank", options.rank);
  const auto rank = static_cast<double>(options.rank);
  check_non_negative(kOp, "alpha", options.alpha.value_or(rank));
  const Placement beside_weight({weight.device(), weight.dtype()});
  Tensor down = initial_values({options.rank, weight.size(1)}, static_cast<double>(weight.size(1)))
                    .to(weight.dtype());
  lora_up = Tensor::zeros({weight.size(0), options.rank}, weight.options()).set_requires_grad();
  lora_down = down.set_requires_grad();
  lora_scale_ = options.alpha.value_or(rank) / rank;
  weight.set_requires_grad(false);
  if (bias.defined()) bias.set_requires_grad(false);
}

void Linear::merge_lora() {
  if (!has_lora()) return;
  const NoGrad no_grad;
  weight.copy_(corrected_weight());
  lora_down = lora_up = {};
}

/// It is rounded only once.
Tensor Linear::corrected_weight() const {
  const Autocast exact(std::nullopt);
  const DType wide = weight.dtype() == DType::f64 ? DType::f64 : DType::f32;
  return (weight + matmul(lora_up.to(wide) * lora_scale_, lora_down.to(wide))).to(weight.dtype());
}

Embedding::Embedding(int64_t count, int64_t width) {
  check_positive("Embedding", "count", count);
  check_positive("Embedding", "width", width);
  weight = add_parameter("weight",
                         drawn({count, width},
                               [&](Device device) {
                                 return Tensor::randn({count, width}, device);
                               }),
                         &Embedding::weight);
}

Tensor Embedding::operator()(const Tensor& ids) const { return embedding(weight, ids); }

LayerNorm::LayerNorm(int64_t width, const LayerNormOptions& options) : eps_(options.eps) {
  check_positive("LayerNorm", "width", width);
  check_non_negative("LayerNorm", "eps", eps_);
  weight = add_parameter("weight", Tensor::ones({width}), &LayerNorm::weight);
  bias = add_parameter("bias", options.bias ? Tensor::zeros({width}) : Tensor(), &LayerNorm::bias);
}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, weight, bias, eps_); }

BlksprsTensor LayerNorm::operator()(const BlksprsTensor& x) const {
  return layer_norm(x, weight, bias, eps_);
}

RMSNorm::RMSNorm(int64_t width, const RMSNormOptions& options) : eps_(options.eps) {
  check_positive("RMSNorm", "width", width);
  check_non_negative("RMSNorm", "eps", eps_);
  weight = add_parameter("weight", Tensor::ones({width}), &RMSNorm::weight);
}

Tensor RMSNorm::operator()(const Tensor& x) const { return rms_norm(x, weight, eps_); }

NormedSum RMSNorm::operator()(const Tensor& x, const Tensor& addend) const {
  return add_and_norm(x, addend, {.weight = weight, .eps = eps_, .centred = false});
}

Dropout::Dropout(double probability) : probability_(probability) {
  check_probability("Dropout", "probability", probability);
}

Tensor Dropout::operator()(const Tensor& x) const {
  return dropout(x, probability_, is_training());
}

BlksprsTensor Dropout::operator()(const BlksprsTensor& x) const {
  return dropout(x, probability_, is_training());
}

}  // namespace blksprs::nn
