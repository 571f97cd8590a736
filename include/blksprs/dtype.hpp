#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup tensors
/// @{

/// The type of a tensor's elements.
enum class DType {
  f64,     ///< A `double`.
  f32,     ///< A `float`.
  f16,     ///< IEEE half precision: 11 significant bits, and values up to 65,504.
  bf16,    ///< The bfloat16 format: 8 significant bits, with the range of a `float`.
  i32,     ///< An `int32_t`.
  i64,     ///< An `int64_t`.
  boolean  ///< A `bool`, in one byte.
};

namespace detail {

/// What the library knows of an element type.
struct TypeTraits {
  enum Kind { floating, integer, truth };

  DType dtype;
  std::string_view name;
  std::string_view safetensors_name;
  Kind kind;
  int bytes;
  /// The type in which kernels do arithmetic on it.
  DType compute;
  /// As in std::numeric_limits: binary digits, and the range of a normal number's exponent.
  int digits;
  int min_exponent;
  int max_exponent;
  /// The relative error that a result may have against the reference.
  double tolerance;
};

/// In the order of DType.
inline constexpr std::array<TypeTraits, 7> kTypeTraits{{
    {DType::f64, "f64", "F64", TypeTraits::floating, 8, DType::f64, 53, -1021, 1024, 1e-10},
    {DType::f32, "f32", "F32", TypeTraits::floating, 4, DType::f32, 24, -125, 128, 2e-5},
    {DType::f16, "f16", "F16", TypeTraits::floating, 2, DType::f32, 11, -13, 16, 3e-3},
    {DType::bf16, "bf16", "BF16", TypeTraits::floating, 2, DType::f32, 8, -125, 128, 2e-2},
    {DType::i32, "i32", "I32", TypeTraits::integer, 4, DType::i64, 31, 0, 0, 0},
    {DType::i64, "i64", "I64", TypeTraits::integer, 8, DType::i64, 63, 0, 0, 0},
    {DType::boolean, "boolean", "BOOL", TypeTraits::truth, 1, DType::i64, 1, 0, 0, 0},
}};

constexpr const TypeTraits& traits_of(DType dtype) {
  return kTypeTraits.at(static_cast<size_t>(dtype));
}

}  // namespace detail

/// Whether `dtype` is f64, f32, f16 or bf16.
constexpr bool is_floating(DType dtype) {
  return detail::traits_of(dtype).kind == detail::TypeTraits::floating;
}

/// The bytes that one element takes.
constexpr int element_size(DType dtype) { return detail::traits_of(dtype).bytes; }

/// The type's name, such as "bf16".
std::string to_string(DType dtype);
/// Prints the type's name.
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

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
