// Rules about element types.
#pragma once

#include "blksprs/dtype.hpp"

namespace blksprs {

using detail::traits_of;
using detail::TypeTraits;

constexpr bool is_half(DType dtype) { return is_floating(dtype) && element_size(dtype) == 2; }
constexpr bool is_integer(DType dtype) { return traits_of(dtype).kind == TypeTraits::integer; }

/// The type that holds both: floats over integers over booleans, and f32 for f16 with bf16.
constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_half(a) && is_half(b)) return DType::f32;
  if (is_integer(a) && is_integer(b)) return DType::i64;
  return a < b ? a : b;
}

/// The type in which kernels do arithmetic on `dtype`: f64, f32 or i64.
constexpr DType compute_type(DType dtype) { return traits_of(dtype).compute; }

/// The type of a sum of such elements.
constexpr DType sum_type(DType dtype) { return is_floating(dtype) ? dtype : DType::i64; }

/// Calls `f` with a value of the compute type of a floating `dtype`: double or float.
template <class F>
decltype(auto) with_float_type(DType dtype, F f) {
  return dtype == DType::f64 ? f(double{}) : f(float{});
}

/// Calls `f` with a value of the compute type of `dtype`: double, float or int64_t.
template <class F>
decltype(auto) with_compute_type(DType dtype, F f) {
  return is_floating(dtype) ? with_float_type(dtype, f) : f(int64_t{});
}

}  // namespace blksprs
