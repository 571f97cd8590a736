// Each ElementOp on one element, for the elementwise ops and for expressions.
#pragma once

#include "core/kernels/dense/elementwise.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

/// The tanh form of GELU is x (1 + tanh u) / 2, with u = kGeluRoot (x + kGeluCubic x³).
constexpr double kGeluRoot = 0.79788456080286536;
constexpr double kGeluCubic = 0.044715;

/// The parts from which the other functions are made, to the type's precision.
struct Accurate {
  template <class T>
  __device__ static T exp(T x) {
    return ::exp(x);
  }
  template <class T>
  __device__ static T tanh(T x) {
    return ::tanh(x);
  }
  template <class T>
  __device__ static T logistic(T x) {
    return 1 / (1 + ::exp(-x));
  }
  /// The quotient is within two units of the last place, for a third of the instructions.
  __device__ static float logistic(float x) { return __fdividef(1, 1 + ::exp(-x)); }
};

template <ElementOp kOp, class Parts, class T>
__device__ T floating_function(T a, T b) {
  using Op = ElementOp;
  [[maybe_unused]] const auto cdf = [a] { return (1 + ::erf(a * T(0.70710678118654752))) / 2; };
  [[maybe_unused]] const auto gelu_term = [a] {
    return Parts::tanh(T(kGeluRoot) * a * (1 + T(kGeluCubic) * a * a));
  };
  // clang-format off
  if constexpr (kOp == Op::finite) return ::isfinite(a) ? a : 0;
  else if constexpr (kOp == Op::div) return a / b;
  else if constexpr (kOp == Op::pow) return b == 2 ? a * a : b == 1 ? a : b == 3 ? a * a * a : ::pow(a, b);
  else if constexpr (kOp == Op::exp) return Parts::exp(a);
  else if constexpr (kOp == Op::log) return ::log(a);
  else if constexpr (kOp == Op::sqrt) return ::sqrt(a);
  else if constexpr (kOp == Op::rsqrt) return ::rsqrt(a);
  else if constexpr (kOp == Op::sin) return ::sin(a);
  else if constexpr (kOp == Op::cos) return ::cos(a);
  else if constexpr (kOp == Op::tanh) return Parts::tanh(a);
  else if constexpr (kOp == Op::sigmoid) return Parts::logistic(a);
  else if constexpr (kOp == Op::relu) return a < 0 ? 0 : a;
  else if constexpr (kOp == Op::gelu) return a * cdf();
  else if constexpr (kOp == Op::gelu_tanh) return a / 2 * (1 + gelu_term());
  else if constexpr (kOp == Op::silu) return a * Parts::logistic(a);
  else if constexpr (kOp == Op::erf) return ::erf(a);
  else if constexpr (kOp == Op::log1p) return ::log1p(a);
  else if constexpr (kOp == Op::expm1) return ::expm1(a);
  else if constexpr (kOp == Op::softplus) return (a > 0 ? a : 0) + ::log1p(Parts::exp(-::fabs(a)));
  else if constexpr (kOp == Op::floor) return ::floor(a);
  else if constexpr (kOp == Op::ceil) return ::ceil(a);
  else if constexpr (kOp == Op::softplus_grad) return b * Parts::logistic(a);
  else if constexpr (kOp == Op::round) return ::rint(a);
  else if constexpr (kOp == Op::erf_grad) return b * T(1.1283791670955126) * Parts::exp(-a * a);
  else if constexpr (kOp == Op::tanh_grad) return b * (1 - a * a);
  else if constexpr (kOp == Op::sigmoid_grad) return b * a * (1 - a);
  else if constexpr (kOp == Op::relu_grad) return a <= 0 ? 0 : b;
  else if constexpr (kOp == Op::abs_grad) return b * ((a > 0) - (a < 0));
  else if constexpr (kOp == Op::gelu_grad) return b * (cdf() + a * T(kGeluRoot / 2) * Parts::exp(-a * a / 2));
  // clang-format on
  else if constexpr (kOp == Op::gelu_tanh_grad) {
    const T t = gelu_term();
    return b * (1 + t + a * (1 - t * t) * T(kGeluRoot) * (1 + T(3 * kGeluCubic) * a * a)) / 2;
  } else {
    const T s = Parts::logistic(a);
    return b * (s + a * s * (1 - s));
  }
}

template <class T>
__device__ T chosen(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
constexpr bool is_defined_for(ElementOp op) {
  return op <= ElementOp::select || (op >= ElementOp::finite) == std::is_floating_point_v<T>;
}

/// op(a, b, c). No sum or product is fused with another, so each kernel gets the same bits.
template <ElementOp kOp, class T>
__device__ auto accurately(T a, T b = {}, T c = {}) {
  using Op = ElementOp;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  constexpr bool kIsReal = std::is_floating_point_v<T>;
  // clang-format off
  if constexpr (kOp == Op::copy) return a;
  else if constexpr (kOp == Op::neg) return T(-Wrapping(a));
  else if constexpr (kOp == Op::abs) return T(a <= 0 ? 0 - Wrapping(a) : Wrapping(a));
  else if constexpr (kOp == Op::add && kIsReal) return rounded_sum(a, b);
  else if constexpr (kOp == Op::sub && kIsReal) return rounded_sum(a, -b);
  else if constexpr (kOp == Op::mul && kIsReal) return rounded_product(a, b);
  else if constexpr (kOp == Op::add) return T(Wrapping(a) + Wrapping(b));
  else if constexpr (kOp == Op::sub) return T(Wrapping(a) - Wrapping(b));
  else if constexpr (kOp == Op::mul) return T(Wrapping(a) * Wrapping(b));
  else if constexpr (kOp == Op::maximum) return Larger()(a, b);
  else if constexpr (kOp == Op::minimum) return Smaller()(a, b);
  else if constexpr (kOp == Op::equal) return a == b;
  else if constexpr (kOp == Op::not_equal) return a != b;
  else if constexpr (kOp == Op::less) return a < b;
  else if constexpr (kOp == Op::less_equal) return a <= b;
  else if constexpr (kOp == Op::clamp) return a < b ? b : a > c ? c : a;
  else if constexpr (kOp == Op::select) return chosen(a != 0, b, c);
  else if constexpr (kOp == Op::floor_divide) return floored_quotient(a, b);
  else if constexpr (kOp == Op::remainder) return floored_remainder(a, b);
  else return floating_function<kOp, Accurate>(a, b);
  // clang-format on
}

}  // namespace blksprs::cuda
