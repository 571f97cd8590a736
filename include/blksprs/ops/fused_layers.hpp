#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup fused_layers Dense ops: parts of a transformer
/// Each of these is several ops in one, with fewer passes over memory and less kept for backward.
/// `nn::TransformerBlock` is made of them.
/// @{

/// The settings of `add_and_norm`.
struct NormOptions {
  Tensor weight{};      ///< The factor for each column, or undefined.
  Tensor bias{};        ///< The term for each column, or undefined.
  double eps = 1e-5;    ///< What is added to the variance.
  bool centred = true;  ///< Whether it is `layer_norm`. Otherwise it is `rms_norm`.
};

/// What `add_and_norm` gives.
struct NormedSum {
  Tensor sum;     ///< x + addend.
  Tensor normed;  ///< Its norm, already cast as Autocast would cast it for a product.
};

/// Computes x + addend, and the norm of that. The addend has x's shape, or is undefined. The sum is
/// then x, and using it in x's place saves adding the two gradients.
NormedSum add_and_norm(const Tensor& x, const Tensor& addend, const NormOptions& options = {});

/// The arguments of `linear` after x.
struct LinearWeights {
  Tensor weight;  ///< The matrix, [out, in].
  Tensor bias{};  ///< The vector [out], or undefined.
};

/// Computes residual + linear(gelu(linear(x, up)), down). The residual has the result's shape, or
/// is undefined.
Tensor gelu_mlp(const Tensor& x, const LinearWeights& up, const LinearWeights& down,
                const Tensor& residual = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
