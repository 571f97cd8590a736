// The chores of query_chores.cuh, for the heads that the main kernel does not get to.
//
// Tiling: before, eight lanes take a query. After, a warp takes 16 queries × 64 columns. Both go
// from the last head to the first, so that they start on what the kernel before has left in L2.
#pragma once

#include "cuda/attention/gradients/query_chores.cuh"
#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/shared_tile.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kQueryPadding = QuerySums::kPadding;

template <class T>
__global__ void attention_query_vectors(const __grid_constant__ QueryChores<T> chores) {
  await_last_kernel();
  for (int64_t n = item_index(); n < chores.heads; n += int64_t{gridDim.x} * kBlockThreads)
    chores.progress[n] = {};
  constexpr int kBlockQueries = kBlockThreads / 8;
  const uint32_t block = gridDim.x - 1 - blockIdx.x;
  const uint32_t blocks_per_head = chores.work.queries / kBlockQueries;
  prepare_query(chores, block / blocks_per_head,
                block % blocks_per_head * kBlockQueries + threadIdx.x / 8);
}

template <class Element>
struct Config {
  using T = Element;
  using Staging = SharedTile<T, kQueryPadding, 64>;
};
template <class C>
constexpr Footprint kFootprint{kQueryPadding / 16 * kWarpSize, 1, C::Staging::kBytes};

template <class C>
__global__ void attention_round_sums(const __grid_constant__ QueryChores<typename C::T> chores) {
  await_last_kernel();
  const uint32_t block = gridDim.x - 1 - blockIdx.x;
  const uint32_t blocks_per_head = chores.work.queries / kQueryPadding;
  const uint32_t head = block / blocks_per_head;
  const int first_query = block % blocks_per_head * kQueryPadding;
  const int row = warp_index() * 16;
  const int col = blockIdx.y * 64;
  if (head < chores.first_rounded_late &&
      (first_query + row) / chores.kUnit < chores.progress[head].claimed_to_round)
    return;
  typename C::Staging(shared_memory())
      .write_through(row, summed_dq<64>(chores, head, first_query + row, col),
                     chores.dq[head].from(first_query, col));
}

}  // namespace blksprs::cuda
