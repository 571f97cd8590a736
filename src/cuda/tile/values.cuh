// Loads and stores whose element type is chosen at run time. A memory-bound kernel then needs one
// instance for each compute type instead of one for each mix of operands, and casts cost nothing.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// Adjacent elements that move in as few instructions as possible.
template <class T, int kWidth>
struct alignas(std::min<size_t>(sizeof(T) * kWidth, 16)) Pack {
  __device__ T& operator[](int n) { return values[n]; }
  __device__ const T& operator[](int n) const { return values[n]; }

  __device__ static Pack of(T value) {
    Pack pack;
#pragma unroll
    for (int n = 0; n < kWidth; ++n) pack[n] = value;
    return pack;
  }

  T values[kWidth];
};

/// Booleans are bytes. The hardware saturates a float that becomes an integer.
template <class To, class From>
__device__ To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, uint8_t> || std::is_same_v<From, uint8_t>) {
    return static_cast<To>(value != 0);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return value != value ? 0 : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From, int kWidth>
__device__ Pack<To, kWidth> convert_pack(const Pack<From, kWidth> pack) {
  Pack<To, kWidth> result;
#pragma unroll
  for (int n = 0; n < kWidth; ++n) result[n] = convert<To>(pack[n]);
  return result;
}

/// DType, for kernels.
enum class ElementType { f64, f32, f16, bf16, i32, i64, boolean };

/// A tensor's memory. An undefined tensor gives a null one.
template <bool kOnlyFloats>
struct TypedMemory {
  TypedMemory() = default;
  TypedMemory(const Context& context, const Tensor& x);

  __device__ explicit operator bool() const { return data != nullptr; }

  template <class T, int kWidth>
  __device__ Pack<T, kWidth> load(int64_t offset) const {
    Pack<T, kWidth> pack;
    with_pointer([&]<class Element>(Element* base) {
      using Stored = Pack<Element, kWidth>;
      pack = convert_pack<T>(*reinterpret_cast<const Stored*>(base + offset));
    });
    return pack;
  }

  template <class T, int kWidth>
  __device__ void store(int64_t offset, const Pack<T, kWidth>& pack) const {
    with_pointer([&]<class Element>(Element* base) {
      *reinterpret_cast<Pack<Element, kWidth>*>(base + offset) = convert_pack<Element>(pack);
    });
  }

  template <class T>
  __device__ T get(int64_t offset) const {
    return load<T, 1>(offset)[0];
  }

  template <class T>
  __device__ void set(int64_t offset, T value) const {
    store(offset, Pack<T, 1>{value});
  }

  bool is_aligned_for(int width) const;

  /// Calls `f` with the data as its stored type. The loads of a loop inside `f` can overlap.
  template <class F>
  __device__ void with_pointer(F f) const {
    if (dtype == ElementType::bf16) return f(static_cast<bf16*>(data));
    if (dtype == ElementType::f32) return f(static_cast<float*>(data));
    if (dtype == ElementType::f16) return f(static_cast<f16*>(data));
    if constexpr (!kOnlyFloats) {
      if (dtype == ElementType::i32) return f(static_cast<int32_t*>(data));
      if (dtype == ElementType::i64) return f(static_cast<int64_t*>(data));
      if (dtype == ElementType::boolean) return f(static_cast<uint8_t*>(data));
    }
    f(static_cast<double*>(data));
  }

  void* data = nullptr;
  ElementType dtype = ElementType::f32;
};

using Values = TypedMemory<false>;
using Floats = TypedMemory<true>;

}  // namespace blksprs::cuda
