// What the two passes of a backward without atomics share. The first goes by queries, sums dQ, and
// leaves each query's vectors for the second, which goes by keys.
#pragma once

#include "cuda/attention/query_vectors.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/attention/scores/tile_shares.cuh"

namespace blksprs::cuda {

/// The vectors of a lane's two queries, in a tile by queries.
template <bool kScoreLearns>
struct RowVectors {
  __device__ float shift(int r, int) const { return entries[r].shift; }
  /// A query that is left to the redo must add nothing to the score's gradients here.
  __device__ float delta(int r, int) const {
    return kScoreLearns && is_left(r) ? 0 : entries[r].delta;
  }
  /// Takes sums to dQ, in which such a query is NaN.
  __device__ float factor(int r, float scale) const {
    return kScoreLearns && is_left(r) ? NAN : scale;
  }

  __device__ bool is_left(int r) const {
    return entries[r].shift == INFINITY && entries[r].delta != entries[r].delta;
  }

  VectorWriter::Entry entries[2];
};

/// A warp's 16 queries in the first pass.
template <class T, int kSize, bool kScoreLearns = false>
class QueryRows : public RowVectors<kScoreLearns> {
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
      this->entries[r] = vectors.entry(totals[r], dots[r]);
      if (Scores<16>::first_col() == 0 && query < vectors.queries)
        vectors.write(head, query, this->entries[r]);
    }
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
};

}  // namespace blksprs::cuda
