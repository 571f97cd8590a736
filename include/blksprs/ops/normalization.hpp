#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Norms over the last axis. `weight` and `bias` are vectors of its extent; either may be undefined.
namespace blksprs {

/// (x - mean) / sqrt(variance + eps) * weight + bias.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);
/// x / sqrt(mean(x²) + eps) * weight.
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double eps = 1e-5);

}  // namespace blksprs

#pragma GCC visibility pop
