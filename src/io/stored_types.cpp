#include "io/stored_types.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/runtime/fail.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs::safetensors {
namespace {

template <class Stored>
std::span<const Stored> elements_of(const Tensor& bytes) {
  return {static_cast<const Stored*>(bytes.data<void>()), bytes.numel() / sizeof(Stored)};
}

template <DType kType>
Tensor as_it_is(std::string_view, const Tensor& bytes, const Shape& shape) {
  return tensor_over(impl_of(bytes).storage, shape, contiguous_strides(shape), kType,
                     Device::cpu());
}

/// A file may hold any byte for true.
Tensor as_booleans(std::string_view op, const Tensor& bytes, const Shape& shape) {
  return copy_of(as_it_is<DType::boolean>(op, bytes, shape), DType::boolean);
}

template <class Stored, class Wide = int32_t>
Tensor widened(std::string_view, const Tensor& bytes, const Shape& shape) {
  Tensor result = allocate(shape, *detail::dtype_of<Wide>(), Device::cpu());
  std::ranges::copy(elements_of<Stored>(bytes), result.data<Wide>());
  return result;
}

Tensor as_signed(std::string_view op, const Tensor& bytes, const Shape& shape) {
  for (const uint64_t number : elements_of<uint64_t>(bytes)) {
    if (number > INT64_MAX) fail(op, "expected U64 values that i64 holds, got {}", number);
  }
  return as_it_is<DType::i64>(op, bytes, shape);
}

/// A sign, an exponent and a mantissa of `mantissa_bits`, as if no byte were special.
float finite_value(int byte, int mantissa_bits, int bias) {
  const int exponent = (byte & 0x7F) >> mantissa_bits;
  const int leading_one = exponent > 0 ? 1 << mantissa_bits : 0;
  const auto digits = static_cast<float>(leading_one + byte % (1 << mantissa_bits));
  return std::ldexp(byte < 0x80 ? digits : -digits, std::max(exponent, 1) - bias - mantissa_bits);
}

float e4m3(int byte) { return (byte & 0x7F) == 0x7F ? NAN : finite_value(byte, 3, 7); }
float e5m2(int byte) {
  if ((byte & 0x7F) > 0x7C) return NAN;
  return finite_value(byte, 2, 15) * ((byte & 0x7F) == 0x7C ? INFINITY : 1);
}
float e4m3_unsigned_zero(int byte) { return byte == 0x80 ? NAN : finite_value(byte, 3, 8); }
float e5m2_unsigned_zero(int byte) { return byte == 0x80 ? NAN : finite_value(byte, 2, 16); }
float e8m0(int byte) { return byte == 0xFF ? NAN : std::ldexp(1.0F, byte - 127); }

template <float (*kValueOf)(int)>
Tensor widened_floats(std::string_view, const Tensor& bytes, const Shape& shape) {
  std::array<float, 256> values{};
  for (int byte = 0; byte < std::ssize(values); ++byte) values[byte] = kValueOf(byte);
  Tensor result = allocate(shape, DType::f32, Device::cpu());
  std::ranges::transform(elements_of<uint8_t>(bytes), result.data<float>(),
                         [&](uint8_t byte) { return values[byte]; });
  return result;
}

template <DType kType>
constexpr StoredType kOwn{detail::traits_of(kType).safetensors_name, element_size(kType),
                          kType == DType::boolean ? as_booleans : as_it_is<kType>};

constexpr std::array kStoredTypes{kOwn<DType::f64>,
                                  kOwn<DType::f32>,
                                  kOwn<DType::f16>,
                                  kOwn<DType::bf16>,
                                  kOwn<DType::i64>,
                                  kOwn<DType::i32>,
                                  kOwn<DType::boolean>,
                                  StoredType{"I16", 2, widened<int16_t>},
                                  StoredType{"U16", 2, widened<uint16_t>},
                                  StoredType{"I8", 1, widened<int8_t>},
                                  StoredType{"U8", 1, widened<uint8_t>},
                                  StoredType{"U32", 4, widened<uint32_t, int64_t>},
                                  StoredType{"U64", 8, as_signed},
                                  StoredType{"F8_E4M3", 1, widened_floats<e4m3>},
                                  StoredType{"F8_E5M2", 1, widened_floats<e5m2>},
                                  StoredType{"F8_E4M3FNUZ", 1, widened_floats<e4m3_unsigned_zero>},
                                  StoredType{"F8_E5M2FNUZ", 1, widened_floats<e5m2_unsigned_zero>},
                                  StoredType{"F8_E8M0", 1, widened_floats<e8m0>}};

}  // namespace

const StoredType& stored_type(std::string_view op, std::string_view name) {
  const auto* found = std::ranges::find(kStoredTypes, name, &StoredType::name);
  if (found == kStoredTypes.end()) fail(op, "blksprs lacks the type {:.40}", name);
  return *found;
}

}  // namespace blksprs::safetensors
