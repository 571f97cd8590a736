// Before the backward pass: δ = rowsum(dO ∘ O) - dL, and sums of 0. After it: dQ = scale × sums.
//
// Tiling: before, eight lanes take a query. After, a warp takes 16 queries × 64 columns.
#pragma once

#include "cuda/attention/query_vectors.cuh"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/matrix_stack.cuh"
#include "cuda/tile/shared_tile.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kQueryPadding = QuerySums::kPadding;

template <class T>
__global__ void attention_query_vectors(MatrixStack<T> out, MatrixStack<T> dout,
                                        VectorWriter vectors, QuerySums work, int size) {
  await_last_kernel();
  constexpr int kBlockQueries = kBlockThreads / 8;
  const uint32_t head = blockIdx.x / (work.queries / kBlockQueries);
  const int query = blockIdx.x % (work.queries / kBlockQueries) * kBlockQueries + threadIdx.x / 8;
  const int lane = threadIdx.x % 8;
  const bool real = query < out.rows();
  const GlobalMatrix<T> result = out[head];
  const GlobalMatrix<T> incoming = dout[head];
  const VectorWriter::Totals totals = vectors.totals(head, query);
  float dot = 0;
  for (int col = 8 * lane; real && col < result.cols; col += 64) {
    const auto a = convert_pack<float>(*reinterpret_cast<Pack<T, 8>*>(result.at(query, col)));
    const auto b = convert_pack<float>(*reinterpret_cast<Pack<T, 8>*>(incoming.at(query, col)));
    for (int n = 0; n < 8; ++n) dot += a[n] * b[n];
  }
  dot = reduce_lanes<8>(dot, Plus());
  const int64_t index = work.index(head, query);
  for (int n = lane; n < size / 4; n += 8) work.dq_sums[index * (size / 4) + n] = {};
  if (lane == 0) vectors.write(head, query, vectors.entry(totals, dot));
}

template <class Element>
struct Config {
  using T = Element;
  using Staging = SharedTile<T, kQueryPadding, 64>;
};
template <class C>
constexpr Footprint kFootprint{kQueryPadding / 16 * kWarpSize, 1, C::Staging::kBytes};

template <class C>
__global__ void attention_round_sums(QuerySums work, int size, float scale,
                                     MatrixStack<typename C::T> dq) {
  await_last_kernel();
  const uint32_t head = blockIdx.x / (work.queries / kQueryPadding);
  const int first_query = blockIdx.x % (work.queries / kQueryPadding) * kQueryPadding;
  const int row = warp_index() * 16;
  const int col = blockIdx.y * 64;
  const float4* sums = work.sums_at(size, head, first_query + row, col);
  Accumulator<16, 64> tile;
#pragma unroll
  for (int n = 0; n < 8; ++n) {
    const float4 four = sums[n * kWarpSize + lane_index()];
    tile.values[0][2 * n] = four.x * scale;
    tile.values[0][2 * n + 1] = four.y * scale;
    tile.values[1][2 * n] = four.z * scale;
    tile.values[1][2 * n + 1] = four.w * scale;
  }
  work.check(tile);
  typename C::Staging(shared_memory()).write_through(row, tile, dq[head].from(first_query, col));
}

}  // namespace blksprs::cuda
