// The part of the standard library that code for both host and GPU may use. The run-time compiler
// has no headers, so for it this file defines those few names itself.
#pragma once

#ifndef __CUDACC_RTC__

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#else

// clang-format off
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

constexpr int64_t INT64_MAX = 0x7FFFFFFFFFFFFFFF;
constexpr int64_t INT64_MIN = -INT64_MAX - 1;
constexpr uint32_t UINT32_MAX = 0xFFFFFFFF;
constexpr float FLT_MAX = 0x1.FFFFFEp127F;
constexpr double DBL_MAX = 0x1.FFFFFFFFFFFFFp1023;
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FFFFFFF)

namespace std {

template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T max(T a, T b) { return a < b ? b : a; }

template <class T, size_t kSize>
struct array {
  constexpr T& operator[](size_t n) { return values[n]; }
  constexpr const T& operator[](size_t n) const { return values[n]; }

  T values[kSize];
};

template <class A, class B> constexpr bool is_same_v = false;
template <class T> constexpr bool is_same_v<T, T> = true;
template <class T> constexpr bool is_const_v = is_same_v<T, const T>;
template <class T> constexpr bool is_class_v = __is_class(T);
template <class T> constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;
template <class T> constexpr bool is_integral_v = requires(T value) { value % value; };

template <bool kFirst, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool kFirst, class A, class B> using conditional_t = typename conditional<kFirst, A, B>::type;

template <class T> struct remove_const { using type = T; };
template <class T> struct remove_const<const T> { using type = T; };
template <class T> using remove_const_t = typename remove_const<T>::type;

}  // namespace std
// clang-format on

#endif

namespace blksprs {

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

}  // namespace blksprs
