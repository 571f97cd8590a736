// What the two passes of a backward without atomics share. The first goes by queries, sums dQ, and
// leaves each query's vectors for the second, which goes by keys.
#pragma once

#include "cuda/attention/gradients/query_vectors.cuh"
#include "cuda/attention/scores/tile_scores.cuh"
#include "cuda/attention/scores/tile_shares.cuh"

namespace blksprs::cuda {

/// The vectors of a lane's two queries, in a tile by queries.
template <bool kScoreLearns = false>
class RowVectors {
 public:
  /// Works out those of a warp's 16 queries, and writes them. `dout` and `out` give fragments.
  template <int kValueSize, class Dout, class Out>
  __device__ static RowVectors written(const VectorWriter& vectors, uint32_t head, int first_query,
                                       const Dout& dout, const Out& out) {
    using Tile = tile::Accumulator<16, 16>;
    VectorWriter::Totals totals[2];
    for (int r = 0; r < 2; ++r) totals[r] = vectors.totals(head, first_query + Tile::row(r));
    float dots[2] = {};
#pragma unroll
    for (int col = 0; col < kValueSize; col += 16) {
      const tile::Fragment a = dout.template fragment<tile::Role::left>(0, col);
      const tile::Fragment b = out.template fragment<tile::Role::left>(0, col);
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const float2 of_a = tile::unpack_pair<typename Out::Element>(a.quarters[n]);
        const float2 of_b = tile::unpack_pair<typename Out::Element>(b.quarters[n]);
        dots[n % 2] += of_a.x * of_b.x + of_a.y * of_b.y;
      }
    }
    RowVectors own;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = first_query + Tile::row(r);
      own.entries_[r] = vectors.entry(totals[r], reduce_lanes<4>(dots[r], Plus()));
      if (Tile::first_col() == 0 && query < vectors.queries)
        vectors.write(head, query, own.entries_[r]);
    }
    return own;
  }

  __device__ float shift(int r, int) const { return entries_[r].shift; }
  /// A query that is left to the redo must add nothing to the score's gradients here.
  __device__ float delta(int r, int) const { return is_left(r) ? 0 : entries_[r].delta; }

  /// Takes sums to dQ, in which such a query is NaN.
  template <int kCols>
  __device__ void finish(tile::Accumulator<16, kCols>& dq, float scale) const {
    dq.for_each([&](float& x, int r, int) { x *= is_left(r) ? NAN : scale; });
  }

 private:
  __device__ bool is_left(int r) const {
    return kScoreLearns && entries_[r].shift == INFINITY && entries_[r].delta != entries_[r].delta;
  }

  VectorWriter::Entry entries_[2];
};

}  // namespace blksprs::cuda
