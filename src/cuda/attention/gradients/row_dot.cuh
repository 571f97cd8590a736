// dO·O for one query, which every backward pass starts from.
#pragma once

#include "cuda/tile/threads.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Eight lanes take two aligned rows, with `kAtOnce` loads of each under way.
template <int kAtOnce, class T>
__device__ float dot_of_rows(const T* a, const T* b, int cols) {
  constexpr int kGrain = 16 / sizeof(T);
  float dot = 0;
#pragma unroll(kAtOnce)
  for (int col = threadIdx.x % 8 * kGrain; col < cols; col += 8 * kGrain) {
    const auto x = *reinterpret_cast<const Pack<T, kGrain>*>(a + col);
    const auto y = *reinterpret_cast<const Pack<T, kGrain>*>(b + col);
    for (int n = 0; n < kGrain; ++n) dot += convert<float>(x[n]) * convert<float>(y[n]);
  }
  return reduce_lanes<8>(dot, Plus());
}

}  // namespace blksprs::cuda
