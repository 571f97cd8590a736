#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

// Functions of each element. All but negation and abs need a floating tensor.
namespace blksprs {

/// As in <cmath>.
Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x).
Tensor rsqrt(const Tensor& x);
/// As in <cmath>; angles are in radians.
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// max(x, 0).
Tensor relu(const Tensor& x);
/// x Φ(x), with the exact normal distribution.
Tensor gelu(const Tensor& x);
/// GELU in the tanh approximation that GPT-2 uses.
Tensor gelu_tanh(const Tensor& x);
/// x sigmoid(x).
Tensor silu(const Tensor& x);

}  // namespace blksprs

#pragma GCC visibility pop
