// What the two passes of a backward without atomics share. The first goes by queries, sums dQ, and
// leaves each query's vectors for the second, which goes by keys.
#pragma once

#include "cuda/attention/query_vectors.cuh"
#include "cuda/attention/scores/score_tile.cuh"

namespace blksprs::cuda {

/// A warp's 16 queries in the first pass.
template <class T, int kSize>
class QueryRows {
 public:
  using Rows = tile::RegisterTile<T, 16, kSize>;
  template <int kCols>
  using Scores = tile::Accumulator<16, kCols>;

  /// Works out their vectors, and writes those.
  __device__ QueryRows(const VectorWriter& vectors, uint32_t head, int first_query, const Rows& q,
                       const Rows& dout, const Rows& out)
      : q(q), dout(dout) {
    VectorWriter::Totals totals[2];
    float dots[2];
    for (int r = 0; r < 2; ++r) totals[r] = vectors.totals(head, first_query + Scores<16>::row(r));
    for (int r = 0; r < 2; ++r) dots[r] = reduce_lanes<4>(lane_dot(dout, out, r), Plus());
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = first_query + Scores<16>::row(r);
      entries_[r] = vectors.entry(totals[r], dots[r]);
      if (Scores<16>::first_col() == 0 && query < vectors.queries)
        vectors.write(head, query, entries_[r]);
    }
  }

  /// S becomes P. `unit` takes scores to powers of 2.
  template <int kCols>
  __device__ void to_weights(Scores<kCols>& scores, float unit) const {
    scores.for_each(
        [&](float& x, int r, int) { x = tile::fast_exp2(x * unit - entries_[r].shift); });
  }

  /// dP becomes dS = P ∘ (dP - δ).
  template <int kCols>
  __device__ void to_score_gradients(Scores<kCols>& dp, const Scores<kCols>& weights) const {
    dp.for_each(
        [&](float& x, int r, int c) { x = (x - entries_[r].delta) * weights.values[r][c]; });
  }

  Rows q;
  Rows dout;

 private:
  /// This lane's share of the dot product of its row r in both tiles.
  __device__ static float lane_dot(const Rows& a, const Rows& b, int r) {
    float sum = 0;
#pragma unroll
    for (int c = 0; c < kSize / 8; ++c) {
      const float2 of_a = tile::unpack_pair<T>(a.pair(r, c));
      const float2 of_b = tile::unpack_pair<T>(b.pair(r, c));
      sum += of_a.x * of_b.x + of_a.y * of_b.y;
    }
    return sum;
  }

  VectorWriter::Entry entries_[2];
};

}  // namespace blksprs::cuda
