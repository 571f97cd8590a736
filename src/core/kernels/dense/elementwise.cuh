// The part of elementwise.hpp that kernels read.
#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs {

/// A function of up to three values a, b, c. Truth values are 0 and 1.
enum class ElementOp {
  // For every compute type.
  copy,
  neg,
  abs,
  add,
  sub,
  mul,
  maximum,
  minimum,
  equal,
  not_equal,
  less,
  less_equal,
  clamp,   ///< a, within b and c
  select,  ///< a ? b : c

  // For integers, with Python's signs. A divisor of 0 gives 0.
  floor_divide,
  remainder,

  // For floats.
  finite,  ///< a, or 0 where it is not finite
  div,
  pow,
  exp,
  log,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  sigmoid,
  relu,
  gelu,
  gelu_tanh,
  silu,
  erf,
  log1p,
  expm1,
  softplus,
  floor,
  ceil,
  round,  ///< ties to even

  // For floats: b times the derivative, given the result a ...
  tanh_grad,
  sigmoid_grad,
  relu_grad,
  // ... or given the input a.
  abs_grad,
  erf_grad,
  softplus_grad,
  gelu_grad,
  gelu_tanh_grad,
  silu_grad,
};

constexpr int64_t floored_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
  const int64_t truncated = a / b;
  return truncated * b != a && (a < 0) != (b < 0) ? truncated - 1 : truncated;
}

constexpr int64_t floored_remainder(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return static_cast<int64_t>(a - static_cast<uint64_t>(floored_quotient(a, b)) * b);
}

}  // namespace blksprs
