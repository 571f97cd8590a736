// Does again, by exact_rows.cuh, the rows of dQ, dK and dV that a tensor-core backward has left not
// finite. Almost always there are none, and the kernel ends after reading one word. Even
// then its time grows with the size of its code, so each walk appears as few times as it can.
//
// Tiling: warps take units of eight rows from a counter: all the queries, and then the keys, which
// need the queries' notes. A warp that waits for those has only running warps to wait for.
#pragma once

#include "cuda/attention/exact_rows.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

constexpr int kUnitRows = 8;

/// Lane 0 adds 1, and every lane gets the count from before.
__device__ uint32_t count_warp(uint32_t& counter) {
  __syncwarp();
  __threadfence();
  return __shfl_sync(kAllLanes, tile::lane_index() == 0 ? atomicAdd(&counter, 1U) : 0, 0);
}

/// `Pairs` give walks as those of visible_pairs.cuh: `of_query(head, query)` and `of_key(head,
/// key)`.
template <int kSize, class T, class Score, class Pairs>
__device__ void redo_query(const GradientRedo<T>& redo, const Pairs& all, const Score& score,
                           uint32_t head, int query) {
  const ExactRows<T, kSize, Score> rows(redo.args, score, head);
  const auto pairs = all.of_query(head, query);
  const auto note = rows.take_note(redo.grads, query, pairs);
  if (WarpVector<T, kSize>(redo.grads.dq[head], query).is_finite()) return;
  // The tensor cores have added to the score's gradients for all other queries.
  const bool is_left_out = !redo.args.trusts(redo.args.log_sum_exp[redo.args.index(head, query)]);
  rows.write_query_gradient(redo.grads, query, note, is_left_out && Score::kTraits.learns, pairs);
}

/// `key_head` is one of k's, counted over the batch.
template <int kSize, class T, class Score, class Pairs>
__device__ void redo_key(const GradientRedo<T>& redo, const Pairs& pairs, const Score& score,
                         uint32_t key_head, int key) {
  if (WarpVector<T, kSize>(redo.grads.dk[key_head], key).is_finite() &&
      WarpVector<T, kSize>(redo.grads.dv[key_head], key).is_finite())
    return;
  const uint32_t group = redo.args.in.group.value();
  WarpVector<T, kSize> dk;
  WarpVector<T, kSize> dv;
#pragma unroll 1
  for (uint32_t head = key_head * group; head < (key_head + 1) * group; ++head) {
    ExactRows<T, kSize, Score>(redo.args, score, head)
        .add_key_gradients(redo.grads, key, pairs.of_key(head, key), dk, dv);
  }
  dk.store(redo.grads.dk[key_head], key);
  dv.store(redo.grads.dv[key_head], key);
}

/// Calls `f(head, row)` for the rows of a unit, in `heads` heads one after the other.
template <class F>
__device__ void for_each_row(uint32_t unit, int length, uint32_t heads, F f) {
  const auto units_per_head = static_cast<uint32_t>(ceil_div(length, kUnitRows));
  const int first = unit % units_per_head * kUnitRows;
#pragma unroll 1
  for (uint32_t n = 0; n < heads; ++n) {
#pragma unroll 1
    for (int row = first; row < min(first + kUnitRows, length); ++row)
      f(unit / units_per_head * heads + n, row);
  }
}

/// The whole grid calls it.
template <int kSize, class T, class Score, class Pairs>
__device__ void redo_all(const GradientRedo<T>& redo, const Pairs& pairs, const Score& score) {
  RedoState& state = *redo.state;
  const int queries = redo.args.in.q.rows();
  const int keys = redo.args.in.k.rows();
  const uint32_t query_units = redo.all_heads / redo.heads_in_turn * ceil_div(queries, kUnitRows);
  const uint32_t key_units = redo.all_heads / redo.args.in.group * ceil_div(keys, kUnitRows);

  for (uint32_t unit; (unit = count_warp(state.taken_units)) < query_units + key_units;) {
    if (unit < query_units) {
      for_each_row(unit, queries, redo.heads_in_turn, [&](uint32_t head, int query) {
        redo_query<kSize>(redo, pairs, score, head, query);
      });
      count_warp(state.finished_units);
      continue;
    }
    while (static_cast<volatile uint32_t&>(state.finished_units) < query_units) __nanosleep(1000);
    __threadfence();
    for_each_row(unit - query_units, keys, 1,
                 [&](uint32_t head, int key) { redo_key<kSize>(redo, pairs, score, head, key); });
  }
  if (count_warp(state.ended_warps) == gridDim.x * kWarpsPerBlock - 1) state = {};
}

struct PairsByKeys : VisiblePairs {
  __device__ auto of_query(uint32_t head, int query) const { return down_column(head, query); }
  __device__ auto of_key(uint32_t head, int key) const {
    return along_row(task_of(head, key), key);
  }
};

template <class T, int kSize, class Score>
__global__ void __launch_bounds__(kBlockThreads, kSize * sizeof(ComputeType<T>) <= 1024 ? 2 : 1)
    attention_redo_gradients(const __grid_constant__ GradientRedo<T> redo,
                             const __grid_constant__ Schedule by_keys, TileShape shape,
                             const __grid_constant__ Score score) {
  const volatile uint32_t& is_needed = redo.state->is_needed;
  // Too early to count, but it fills the caches that the next read would wait for.
  [[maybe_unused]] const uint32_t stale = is_needed;
  await_last_kernel();
  if (is_needed != 0) redo_all<kSize>(redo, PairsByKeys{{by_keys, shape}}, score);
}

}  // namespace blksprs::cuda
