#pragma once

#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

/// Calls `f(place, four)` for this lane's share of QuerySums, in a tile that starts at `start`.
template <int kSize, int kRows, int kCols, class F>
__device__ void for_each_four(const tile::Accumulator<kRows, kCols>& dq, float4* start, F f) {
  start += tile::lane_index();
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int n = 0; n < kCols / 8; ++n) {
      const float* upper = &dq.values[2 * m][2 * n];
      const float* lower = &dq.values[2 * m + 1][2 * n];
      f(start + (m * (kSize / 8) + n) * kWarpSize, float4{upper[0], upper[1], lower[0], lower[1]});
    }
  }
}

}  // namespace blksprs::cuda
