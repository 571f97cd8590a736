// What a backward in one pass adds up for each query, beside the vectors that it reads.
#pragma once

#include "cuda/attention/query_vectors.cuh"

namespace blksprs::cuda {

class QuerySums {
 public:
  struct View : QueryVectors {
    /// dQ / scale, in tiles of 16×8, each as the four sums of lane 0, of lane 1, and so on. A
    /// warp's atomic additions then fall on adjacent addresses.
    float4* dq_sums;

    /// From a query that is a multiple of 16 and a column that is one of 8.
    __device__ float4* sums_at(int size, uint32_t head, int query, int col) const {
      return dq_sums + index(head, query) * (size / 4) + col / 8 * kWarpSize;
    }
  };

  /// Calls `f(place, four)` for this lane's sums, for a tile that starts at `start`.
  template <int kSize, int kRows, int kCols, class F>
  __device__ static void for_each_four(const tile::Accumulator<kRows, kCols>& dq, float4* start,
                                       F f) {
    start += tile::lane_index();
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
      for (int n = 0; n < kCols / 8; ++n) {
        const float* upper = &dq.values[2 * m][2 * n];
        const float* lower = &dq.values[2 * m + 1][2 * n];
        f(start + (m * (kSize / 8) + n) * kWarpSize,
          float4{upper[0], upper[1], lower[0], lower[1]});
      }
    }
  }

  /// Works out the shifts and deltas, and clears `size` sums for each query.
  QuerySums(const Context& context, const AttentionOutputs& results,
            const AttentionOutputs& incoming, int size);

  View view() const { return view_; }
  /// Scales and rounds the sums.
  void finish(float scale, const Tensor& dq) const;

 private:
  const Context& context_;
  int size_;
  VectorMemory vectors_;
  int64_t rows_;
  Tensor sums_;
  View view_;
};

}  // namespace blksprs::cuda
