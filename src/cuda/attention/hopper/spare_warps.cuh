// How the three warps beside a backward's producer do the chores of query_chores.cuh. They claim
// their units from counters, so that no block waits for one that has not started.
#pragma once

#include "cuda/attention/gradients/query_chores.cuh"
#include "cuda/tile/hopper_ptx.cuh"

namespace blksprs::cuda {

__device__ inline uint32_t acquired(const uint32_t& counter) {
  uint32_t value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(&counter) : "memory");
  return value;
}

/// Adds 1, after all earlier writes that this thread has made or seen, those of TMA included.
__device__ inline void release(uint32_t& counter) {
  tile::order_with_tma();
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(&counter) : "memory");
}

/// The same number for the whole warp.
__device__ inline uint32_t claim_unit(uint32_t& counter) {
  return __shfl_sync(kAllLanes, tile::lane_index() == 0 ? atomicAdd(&counter, 1U) : 0, 0);
}

/// For the producer, before it loads a head's vectors.
template <class T>
__device__ void await_prepared(const QueryChores<T>& chores, uint32_t head) {
  if (head < chores.first_prepared_late) return;
  while (acquired(chores.progress[head].prepared) < chores.units()) __nanosleep(200);
  tile::order_with_tma();
}

template <class T>
__device__ void prepare_late_heads(const QueryChores<T>& chores) {
  for (uint32_t head = chores.first_prepared_late; head < chores.heads;) {
    const uint32_t unit = claim_unit(chores.progress[head].claimed_to_prepare);
    if (unit >= chores.units()) {
      ++head;
      continue;
    }
#pragma unroll 1
    for (int n = tile::lane_index() / 8; n < chores.kUnit; n += 4)
      prepare_query(chores, head, unit * chores.kUnit + n);
    __syncwarp();
    if (tile::lane_index() == 0) release(chores.progress[head].prepared);
  }
}

/// Until `has_ended`, which the block's producer sets.
template <class T>
__device__ void round_early_heads(const QueryChores<T>& chores, uint32_t tasks_per_head,
                                  uint32_t& has_ended) {
  for (uint32_t head = 0; head < chores.first_rounded_late;) {
    if (__any_sync(kAllLanes, tile::lane_index() == 0 && atomicOr(&has_ended, 0U) != 0)) return;
    if (!__all_sync(kAllLanes, acquired(chores.progress[head].ended_tasks) == tasks_per_head)) {
      __nanosleep(2000);
      continue;
    }
    const uint32_t unit = claim_unit(chores.progress[head].claimed_to_round);
    if (unit >= chores.units()) {
      ++head;
      continue;
    }
    const int query = unit * chores.kUnit;
    // So that the loads below, of which registers hold few, need not each wait for DRAM.
    const float4* sums = chores.work.sums_at(chores.size, head, query, 0);
#pragma unroll 1
    for (int n = 8 * tile::lane_index(); n < 4 * chores.size; n += 8 * kWarpSize)
      tile::prefetch_to_l2(sums + n);
#pragma unroll 1
    for (int col = 0; col < chores.dq.cols(); col += 16)
      write_fragments(chores.dq[head].from(query, col), summed_dq<16>(chores, head, query, col));
  }
}

}  // namespace blksprs::cuda
