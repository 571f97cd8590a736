#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)

namespace blksprs {

/// The type of a tensor's elements.
enum class DType { f64, f32, f16, bf16, i32, i64, boolean };

/// Whether `dtype` is f64, f32, f16 or bf16.
constexpr bool is_floating(DType dtype) { return dtype <= DType::bf16; }

/// The bytes that one element takes.
constexpr int element_size(DType dtype) {
  if (dtype == DType::f64 || dtype == DType::i64) return 8;
  if (dtype == DType::f32 || dtype == DType::i32) return 4;
  return dtype == DType::boolean ? 1 : 2;
}

/// The enumerator's name.
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

namespace detail {

/// The DType that is stored as T, if there is one.
template <class T>
constexpr std::optional<DType> dtype_of() {
  if (std::is_same_v<T, double>) return DType::f64;
  if (std::is_same_v<T, float>) return DType::f32;
  if (std::is_same_v<T, int32_t>) return DType::i32;
  if (std::is_same_v<T, int64_t>) return DType::i64;
  if (std::is_same_v<T, bool>) return DType::boolean;
  return std::nullopt;
}

}  // namespace detail
}  // namespace blksprs

#pragma GCC visibility pop
