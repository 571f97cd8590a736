// Reading and writing runs of elements of any type as T: double, float or int64_t.
#pragma once

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "blksprs/dtype.hpp"

namespace blksprs::cpu {

/// Calls `f` with a value of the type that stores `dtype`. Booleans are bytes.
template <class F>
void with_stored_type(DType dtype, F f) {
  switch (dtype) {
    case DType::f64: return f(double{});
    case DType::f32: return f(float{});
    case DType::f16: return f(Eigen::half{});
    case DType::bf16: return f(Eigen::bfloat16{});
    case DType::i32: return f(int32_t{0});
    case DType::i64: return f(int64_t{0});
    case DType::boolean: return f(uint8_t{0});
  }
}

/// From the bits of a bf16.
inline float widened(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, uint8_t> || std::is_same_v<From, uint8_t>) {
    return static_cast<To>(value != 0);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= -static_cast<From>(Limits::min())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// `count` elements of a tensor's memory, `stride` apart.
struct Run {
  void* base;
  DType dtype;
  int64_t offset;
  int64_t stride;
  int64_t count;

  template <class T>
  void read(T* values) const {
    with_stored_type(dtype, [&]<class Stored>(Stored) {
      const Stored* source = static_cast<const Stored*>(base) + offset;
      // The compiler does not vectorise Eigen's conversion of one half number.
      if constexpr (std::is_same_v<Stored, Eigen::bfloat16> && std::is_same_v<T, float>) {
        if (stride == 1) {
          for (int64_t n = 0; n < count; ++n) values[n] = widened(source[n].value);
          return;
        }
      } else if constexpr (std::is_class_v<Stored> && std::is_same_v<T, float>) {
        if (stride == 1) {
          Eigen::ArrayX<T>::Map(values, count) =
              Eigen::ArrayX<Stored>::Map(source, count).template cast<T>();
          return;
        }
      }
      for (int64_t n = 0; n < count; ++n) values[n] = convert<T>(source[n * stride]);
    });
  }

  template <class T>
  void write(const T* values) const {
    with_stored_type(dtype, [&]<class Stored>(Stored) {
      Stored* target = static_cast<Stored*>(base) + offset;
      for (int64_t n = 0; n < count; ++n) target[n * stride] = convert<Stored>(values[n]);
    });
  }

  /// The elements themselves if they are adjacent and of type T, else null.
  template <class T>
  T* direct() const {
    return stride == 1 && dtype == detail::dtype_of<T>() ? static_cast<T*>(base) + offset : nullptr;
  }
};

}  // namespace blksprs::cpu
