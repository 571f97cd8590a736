// The hardware's approximations of the functions, for a pair's score in f16 and bf16 attention.
// Like the accurate ones they pass NaN on, and none of them calls a subroutine.
#pragma once

#include "cuda/expr/functions.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

/// One of the expression's numbers.
struct Constant {
  __device__ operator float() const { return value; }

  float value;
};

/// A sum with a constant. An exponential of it scales and shifts in one instruction.
struct Shifted {
  __device__ operator float() const { return x * factor + offset; }
  __device__ Shifted times(float number) const { return {x, factor * number, offset * number}; }

  float x;
  float factor;
  float offset;
};

/// x times a factor that is the same for all pairs. Keeping the two apart lets the compiler gather
/// a chain of such factors outside its loops, and it drops each that is 1.
struct Scaled {
  __device__ Scaled(float x = 0, float factor = 1) : x(x), factor(factor) {}
  __device__ Scaled(Shifted sum) : Scaled(float{sum}) {}
  __device__ Scaled(Constant number) : Scaled(1, number) {}
  __device__ operator float() const { return x * factor; }
  __device__ Scaled times(float number) const { return {x, factor * number}; }

  float x;
  float factor;
};

struct Approximate {
  template <class X>
  __device__ static float exp(X x) {
    return tile::fast_exp2(kept_apart(x).times(kLog2E));
  }
  template <class X>
  __device__ static float logistic(X x) {
    return tile::fast_reciprocal(1 + exp(kept_apart(x).times(-1)));
  }
  __device__ static float tanh(float x) { return tile::fast_tanh(x); }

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

 private:
  template <class X>
  __device__ static std::conditional_t<std::is_same_v<X, Shifted>, Shifted, Scaled> kept_apart(
      X x) {
    return x;
  }
};

template <ElementOp kOp, class First, class Second = float>
__device__ auto approximately(First first, Second second = 0) {
  using Op = ElementOp;
  constexpr bool kIsByConstant = std::is_same_v<Second, Constant>;
  const Scaled a = first;
  const Scaled b = second;
  // clang-format off
  if constexpr (kOp == Op::add && kIsByConstant) return Shifted{a.x, a.factor, second};
  else if constexpr (kOp == Op::sub && kIsByConstant) return Shifted{a.x, a.factor, -second};
  else if constexpr (kOp == Op::div && kIsByConstant) return a.times(tile::fast_reciprocal(b));
  else if constexpr (kOp == Op::abs) return fabsf(a);
  else if constexpr (kOp == Op::add) return a + b;
  else if constexpr (kOp == Op::sub) return a - b;
  else if constexpr (kOp == Op::mul) return Scaled{a.x * b.x, a.factor * b.factor};
  else if constexpr (kOp == Op::div) return Scaled{a.x * tile::fast_reciprocal(b), a.factor};
  else if constexpr (kOp == Op::exp) return Approximate::exp(first);
  else if constexpr (kOp == Op::sigmoid) return Approximate::logistic(first);
  else if constexpr (kOp == Op::pow) return Approximate::pow(a, b);
  else if constexpr (kOp == Op::log) return __logf(a);
  else if constexpr (kOp == Op::sqrt) return tile::fast_sqrt(a);
  else if constexpr (kOp == Op::sin) return __sinf(Approximate::within_a_turn(a));
  else if constexpr (kOp == Op::cos) return __cosf(Approximate::within_a_turn(a));
  else if constexpr (kOp < Op::finite) return accurately<kOp, float>(a, b);
  else if constexpr (kOp >= Op::tanh_grad) return Scaled{floating_function<kOp, Approximate, float>(a, b.x), b.factor};
  else return floating_function<kOp, Approximate, float>(a, b);
  // clang-format on
}

}  // namespace blksprs::cuda
