#pragma once

#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// An unsigned number of as many bits, in the same order. NaN is the largest, and -0 equals 0.
template <class T>
__device__ auto ordered_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if (value != value) return ~Bits{0};
  if (value == 0) return kSign;
  Bits bits;
  memcpy(&bits, &value, sizeof(bits));
  return std::is_floating_point_v<T> && value < 0 ? ~bits : bits ^ kSign;
}

/// The same for a stored element, with the first in the given order as the smallest.
template <class Key, class Element>
__device__ Key sort_key(Element element, bool descending) {
  using Wide = std::conditional_t<std::is_integral_v<Element>, i64, f64>;
  const Key key = ordered_key(convert<std::conditional_t<sizeof(Key) == 4, f32, Wide>>(element));
  return descending ? ~key : key;
}

}  // namespace blksprs::cuda
