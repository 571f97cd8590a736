// What a backward in one pass does for each query, before and after the tiles:
//   before:  δ = rowsum(dO ∘ O) - dL, and sums of 0         after:  dQ = scale × sums
// Memory bounds both, and tensor cores the tiles. So warps of the main kernel that would idle do
// these chores for most heads, while it works on others. query_sums.cuh does the rest.
//
// Tiling: before, eight lanes take a query. A warp claims a unit of 16 queries at a time.
#pragma once

#include "cuda/attention/gradients/query_vectors.cuh"
#include "cuda/attention/gradients/row_dot.cuh"
#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

/// Eight lanes call it together.
template <class T>
__device__ void prepare_query(const QueryChores<T>& chores, uint32_t head, int query) {
  const VectorWriter& vectors = chores.vectors;
  const int lane = tile::lane_index() % 8;
  const VectorWriter::Totals totals = vectors.totals(head, query);
  const float dot = dot_of_rows<1>(chores.out[head].at(query, 0), chores.dout[head].at(query, 0),
                                   query < chores.out.rows() ? chores.out.cols() : 0);
  float4* sums = chores.work.dq_sums + chores.work.index(head, query) * (chores.size / 4);
#pragma unroll 1
  for (int n = lane; n < chores.size / 4; n += 8) sums[n] = {};
  if (lane == 0) vectors.write(head, query, vectors.entry(totals, dot));
}

/// For a warp's 16 queries, from a column on.
template <int kCols, class T>
__device__ tile::Accumulator<16, kCols> summed_dq(const QueryChores<T>& chores, uint32_t head,
                                                  int query, int col) {
  const float4* sums = chores.work.sums_at(chores.size, head, query, col) + tile::lane_index();
  tile::Accumulator<16, kCols> dq;
#pragma unroll
  for (int n = 0; n < kCols / 8; ++n) {
    const float4 four = __ldcg(sums + n * kWarpSize);
    dq.values[0][2 * n] = four.x;
    dq.values[0][2 * n + 1] = four.y;
    dq.values[1][2 * n] = four.z;
    dq.values[1][2 * n + 1] = four.w;
  }
  dq *= chores.scale;
  chores.work.check(dq);
  return dq;
}

}  // namespace blksprs::cuda
