#include "blksprs/nn/layers.hpp"

#include <cmath>

#include "autograd/node.hpp"
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/dropout.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/normalization.hpp"
#include "blksprs/sparse/elementwise.hpp"
#include "blksprs/sparse/matmul.hpp"
#include "blksprs/sparse/rows.hpp"
#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"

namespace blksprs::nn {

namespace {

/// Uniform values for a layer in which each output has `inputs` inputs.
Tensor initial_values(const Shape& shape, double inputs) {
  return (2 * Tensor::rand(shape) - 1) * (1 / std::sqrt(inputs));
}

}  // namespace

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options) {
  check_positive("Linear", "in", in);
  check_positive("Linear", "out", out);
  const auto inputs = static_cast<double>(in);
  weight = add_parameter("weight", initial_values({out, in}, inputs), &Linear::weight);
  bias =
      add_parameter("bias", options.bias ? initial_values({out}, inputs) : Tensor(), &Linear::bias);
}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

BlksprsTensor Linear::operator()(const BlksprsTensor& x) const { return linear(x, weight, bias); }

SparseLinear::SparseLinear(const Layout& layout, const LinearOptions& options) : layout_(layout) {
  check_defined("SparseLinear", "layout", layout);
  if (layout.shape().size() != 2)
    fail("SparseLinear", "expected a layout [out, in], got {}", layout.shape());
  const double inputs = std::max(layout.density() * static_cast<double>(layout.shape()[1]), 1.0);
  values_ =
      add_parameter("weight", BlksprsTensor(layout, initial_values(values_shape(layout), inputs)));
  bias =
      add_parameter("bias", options.bias ? initial_values({layout.shape()[0]}, inputs) : Tensor(),
                    &SparseLinear::bias);
}

BlksprsTensor SparseLinear::weight() const { return sparse_over(layout_, values_); }

Tensor SparseLinear::operator()(const Tensor& x) const {
  // The constructor zeroes the padding, which whoever sets the parameter may have overwritten.
  return linear(x, BlksprsTensor(layout_, values_), bias);
}

Embedding::Embedding(int64_t count, int64_t width) {
  check_positive("Embedding", "count", count);
  check_positive("Embedding", "width", width);
  weight = add_parameter("weight", Tensor::randn({count, width}), &Embedding::weight);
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
