#pragma once

#include "cuda/tile/prelude.cuh"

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

}  // namespace blksprs::cuda
