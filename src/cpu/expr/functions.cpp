#include "cpu/expr/functions.hpp"

#include <numbers>

namespace blksprs::cpu {
namespace {

template <class T>
using Buffer = Eigen::Array<T, 1, Eigen::Dynamic, Eigen::RowMajor, 1, kRunLength>;

template <class T, class Expression>
Buffer<T> exp_of(const Expression& x) {
  Buffer<T> result = x;
  exponentiate(RowMap<T>(result.data(), result.size()));
  return result;
}

/// `exponentiate` gives 0 below the normal range, where a later log would need the true value.
template <class T>
Buffer<T> exp_with_subnormals(const RowMap<T>& x) {
  Buffer<T> result = exp_of<T>(x);
  if (result.template minCoeff<Eigen::PropagateNumbers>() > 0) return result;
  const T vanishing = std::log(std::numeric_limits<T>::denorm_min()) - 1;
  for (Eigen::Index n = 0; n < x.size(); ++n) {
    if (result[n] == 0 && x[n] > vanishing) result[n] = std::exp(x[n]);
  }
  return result;
}

template <class T, class Expression>
Buffer<T> sigmoid_of(const Expression& x) {
  return (1 + exp_of<T>(-x)).inverse();
}

/// exp(-x² / 2).
template <class T>
Buffer<T> bell(const RowMap<T>& x) {
  return exp_of<T>(x.square() * T{-0.5});
}

/// Φ(x), given x's bell. In float it is formula 7.1.26 of Abramowitz and Stegun, within 1e-7, which
/// vectorises.
template <class T>
Buffer<T> normal_cdf(const RowMap<T>& x, const Buffer<T>& bell_of_x) {
  constexpr T kRootHalf = std::numbers::sqrt2_v<T> / 2;
  if constexpr (std::is_same_v<T, double>) {
    return x.unaryExpr([](double value) { return std::erfc(-value * kRootHalf) / 2; });
  } else {
    const Buffer<T> t = (1 + x.abs() * (0.3275911F * kRootHalf)).inverse();
    Buffer<T> tail =
        t *
        (0.254829592F +
         t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)))) *
        bell_of_x * 0.5F;
    for (Eigen::Index n = 0; n < x.size(); ++n) tail[n] = x[n] > 0 ? 1 - tail[n] : tail[n];
    return tail;
  }
}

/// The tanh form of GELU is x sigmoid(kGeluSlope (x + kGeluCubic x³)).
template <class T>
constexpr T kGeluSlope = 2 * std::numbers::sqrt2_v<T>* std::numbers::inv_sqrtpi_v<T>;
template <class T>
constexpr T kGeluCubic = static_cast<T>(0.044715);

template <class T>
Buffer<T> gelu_gate(const RowMap<T>& x) {
  return sigmoid_of<T>(kGeluSlope<T> * (x + kGeluCubic<T> * x.cube()));
}

template <class T>
void evaluate_float(ElementOp op, RowMap<T> y, const RowMap<T>& a, const RowMap<T>& b) {
  constexpr T kPeakDensity = std::numbers::inv_sqrtpi_v<T> / std::numbers::sqrt2_v<T>;
  using enum ElementOp;
  switch (op) {
    case finite: y = a.isFinite().select(a, T{0}); break;
    case div: y = a / b; break;
    case pow: y = a.binaryExpr(b, [](T x, T p) { return std::pow(x, p); }); break;
    case exp: y = exp_with_subnormals(a); break;
    case log: y = a.unaryExpr([](T x) { return std::log(x); }); break;
    case sqrt: y = square_root(a); break;
    case rsqrt: y = square_root(a).inverse(); break;
    case sin: y = a.sin(); break;
    case cos: y = a.cos(); break;
    case tanh: y = a.tanh(); break;
    case sigmoid: y = sigmoid_of<T>(a); break;
    case relu: y = (a < 0).select(T{0}, a); break;
    case gelu: y = a * normal_cdf(a, bell(a)); break;
    case gelu_tanh: y = a * gelu_gate(a); break;
    case silu: y = a * sigmoid_of<T>(a); break;
    case erf: y = a.unaryExpr([](T x) { return std::erf(x); }); break;
    case log1p: y = a.unaryExpr([](T x) { return std::log1p(x); }); break;
    case expm1: y = a.unaryExpr([](T x) { return std::expm1(x); }); break;
    case softplus:
      y = a.unaryExpr(
          [](T x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); });
      break;
    case floor: y = a.unaryExpr([](T x) { return std::floor(x); }); break;
    case ceil: y = a.unaryExpr([](T x) { return std::ceil(x); }); break;
    case softplus_grad: y = b * sigmoid_of<T>(a); break;
    case round: y = a.unaryExpr([](T x) { return std::nearbyint(x); }); break;
    case erf_grad: y = b * exp_of<T>(-a.square()) * (2 * std::numbers::inv_sqrtpi_v<T>); break;
    case tanh_grad: y = b * (1 - a.square()); break;
    case sigmoid_grad: y = b * a * (1 - a); break;
    case relu_grad: y = (a <= 0).select(T{0}, b); break;
    case abs_grad: y = b * ((a > 0).template cast<T>() - (a < 0).template cast<T>()); break;
    case gelu_grad: {
      const Buffer<T> height = bell(a);
      y = b * (normal_cdf(a, height) + a * height * kPeakDensity);
      break;
    }
    case gelu_tanh_grad: {
      const Buffer<T> s = gelu_gate(a);
      y = b * s * (1 + a * (1 - s) * kGeluSlope<T> * (1 + 3 * kGeluCubic<T> * a.square()));
      break;
    }
    case silu_grad: {
      const Buffer<T> s = sigmoid_of<T>(a);
      y = b * s * (1 + a * (1 - s));
      break;
    }
    default: break;  // evaluate() has the rest
  }
}

}  // namespace

template <class T>
void evaluate(ElementOp op, RowMap<T> y, const RowMap<T>& a, const RowMap<T>& b,
              const RowMap<T>& c) {
  // Integers wrap, which only unsigned arithmetic defines.
  using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto ring = [](const RowMap<T>& x) {
    return RowMap<Ring>(reinterpret_cast<Ring*>(const_cast<T*>(x.data())), x.size());
  };
  using enum ElementOp;
  switch (op) {
    case copy: y = a; break;
    // With AVX, Eigen's own subtracts from 0, and so loses -0.
    case neg: ring(y) = ring(a).unaryExpr([](auto x) { return -x; }); break;
    case abs: ring(y) = (a <= 0).select(Ring{0} - ring(a), ring(a)); break;
    case add: ring(y) = ring(a) + ring(b); break;
    case sub: ring(y) = ring(a) - ring(b); break;
    case mul: ring(y) = ring(a) * ring(b); break;
    case maximum: y = (a > b || a.isNaN()).select(a, b); break;
    case minimum: y = (a < b || a.isNaN()).select(a, b); break;
    case equal: y = (a == b).template cast<T>(); break;
    case not_equal: y = (a != b).template cast<T>(); break;
    case less: y = (a < b).template cast<T>(); break;
    case less_equal: y = (a <= b).template cast<T>(); break;
    case clamp: y = (a < b).select(b, (a > c).select(c, a)); break;
    case select: y = (a != 0).select(b, c); break;
    default:
      if constexpr (std::is_floating_point_v<T>) {
        evaluate_float(op, y, a, b);
      } else {
        y = a.binaryExpr(b, [op](T x, T divisor) {
          return op == floor_divide ? floored_quotient(x, divisor) : floored_remainder(x, divisor);
        });
      }
  }
}

template void evaluate(ElementOp, RowMap<double>, const RowMap<double>&, const RowMap<double>&,
                       const RowMap<double>&);
template void evaluate(ElementOp, RowMap<float>, const RowMap<float>&, const RowMap<float>&,
                       const RowMap<float>&);
template void evaluate(ElementOp, RowMap<int64_t>, const RowMap<int64_t>&, const RowMap<int64_t>&,
                       const RowMap<int64_t>&);

}  // namespace blksprs::cpu
