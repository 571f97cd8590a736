#pragma once

#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Converts kWidth values and stores them as an aligned pack in global memory. One instruction
/// rounds two to a half type.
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
  if constexpr (kWidth == 1 || sizeof(pack) < sizeof(uint2)) {
    *reinterpret_cast<decltype(pack)*>(target) = pack;
  } else {
    using Words = std::conditional_t<sizeof(pack) == sizeof(uint2), uint2, uint4>;
    Words words[sizeof(pack) / sizeof(Words)];
    memcpy(words, &pack, sizeof(pack));
#pragma unroll
    for (size_t n = 0; n < sizeof(pack) / sizeof(Words); ++n)
      tile::store_global(reinterpret_cast<Words*>(target) + n, words[n]);
  }
}

}  // namespace blksprs::cuda
