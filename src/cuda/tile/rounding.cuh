#pragma once

#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Converts kWidth values and stores them as an aligned pack. One instruction rounds two to a half
/// type.
template <int kWidth, class E, class T>
__device__ void store_rounded(E* target, const T* values) {
  constexpr bool kInPairs = sizeof(E) == 2 && kWidth > 1;
  Pack<std::conditional_t<kInPairs, u32, E>, kWidth / (kInPairs ? 2 : 1)> pack;
#pragma unroll
  for (int n = 0; n < kWidth; n += kInPairs ? 2 : 1) {
    if constexpr (kInPairs) {
      pack[n / 2] = tile::pack_pair<E>(convert<f32>(values[n]), convert<f32>(values[n + 1]));
    } else {
      pack[n] = convert<E>(values[n]);
    }
  }
  *reinterpret_cast<decltype(pack)*>(target) = pack;
}

}  // namespace blksprs::cuda
