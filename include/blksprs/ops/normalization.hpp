#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup normalization Dense ops: norms
/// These ops normalise over the last axis. `weight` and `bias` are vectors of that axis's extent,
/// and either may be left undefined.
/// @{

/// Computes (x - mean) / sqrt(variance + eps) × weight + bias.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);
/// Computes x / sqrt(mean(x²) + eps) × weight.
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double eps = 1e-5);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
