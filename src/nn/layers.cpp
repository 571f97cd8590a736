#include "blksprs/nn/layers.hpp"

#include <cmath>

#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/dropout.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/matmul.hpp"
#include "blksprs/ops/normalization.hpp"
#include "core/checks.hpp"

namespace blksprs::nn {

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options) {
  check_positive("Linear", "in", in);
  check_positive("Linear", "out", out);
  const auto uniform = [bound = 1 / std::sqrt(in)](const Shape& shape) {
    return (2 * Tensor::rand(shape) - 1) * bound;
  };
  weight = add_parameter("weight", uniform({out, in}));
  if (options.bias) bias = add_parameter("bias", uniform({out}));
}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(int64_t count, int64_t width) {
  check_positive("Embedding", "count", count);
  check_positive("Embedding", "width", width);
  weight = add_parameter("weight", Tensor::randn({count, width}));
}

Tensor Embedding::operator()(const Tensor& ids) const { return embedding(weight, ids); }

LayerNorm::LayerNorm(int64_t width, const LayerNormOptions& options) : eps_(options.eps) {
  check_positive("LayerNorm", "width", width);
  check_non_negative("LayerNorm", "eps", eps_);
  weight = add_parameter("weight", Tensor::ones({width}));
  if (options.bias) bias = add_parameter("bias", Tensor::zeros({width}));
}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, weight, bias, eps_); }

Dropout::Dropout(double probability) : probability_(probability) {
  check_probability("Dropout", "probability", probability);
}

Tensor Dropout::operator()(const Tensor& x) const {
  return dropout(x, probability_, is_training());
}

}  // namespace blksprs::nn
