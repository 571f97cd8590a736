// The hardware's approximations of the functions, for a pair's score in f16 and bf16 attention.
// Like the accurate ones they pass NaN on, and none of them calls a subroutine.
#pragma once

#include "cuda/expr/functions.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

struct Approximate {
  __device__ static float exp(float x) { return tile::fast_exp2(x * kLog2E); }
  __device__ static float tanh(float x) { return tile::fast_tanh(x); }
  __device__ static float logistic(float x) { return tile::fast_reciprocal(1 + exp(-x)); }

  __device__ static float pow(float base, float exponent) {
    const float size = tile::fast_exp2(exponent * __log2f(fabsf(base)));
    const bool is_odd = truncf(exponent / 2) != exponent / 2;
    const float below_zero = truncf(exponent) != exponent ? NAN : is_odd ? -size : size;
    return exponent == 0 ? 1 : base < 0 ? below_zero : size;
  }

  /// The hardware's sine is good only within a turn of 0.
  __device__ static float within_a_turn(float x) {
    const float turns = rintf(x * 0.159154943F);
    return fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, x));
  }
};

template <ElementOp kOp>
__device__ float approximately(float a, float b = 0) {
  using Op = ElementOp;
  // clang-format off
  if constexpr (kOp == Op::abs) return fabsf(a);
  else if constexpr (kOp == Op::add) return a + b;
  else if constexpr (kOp == Op::sub) return a - b;
  else if constexpr (kOp == Op::mul) return a * b;
  else if constexpr (kOp == Op::div) return a * tile::fast_reciprocal(b);
  else if constexpr (kOp == Op::pow) return Approximate::pow(a, b);
  else if constexpr (kOp == Op::log) return __logf(a);
  else if constexpr (kOp == Op::sqrt) return tile::fast_sqrt(a);
  else if constexpr (kOp == Op::sin) return __sinf(Approximate::within_a_turn(a));
  else if constexpr (kOp == Op::cos) return __cosf(Approximate::within_a_turn(a));
  else if constexpr (kOp < Op::finite) return accurately<kOp>(a, b);
  else return floating_function<kOp, Approximate>(a, b);
  // clang-format on
}

}  // namespace blksprs::cuda
