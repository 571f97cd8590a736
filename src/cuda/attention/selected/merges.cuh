// Adds up a round's shares, in a fixed order and in f32. With a softmax, each share of O has a
// shift mₙ and a total tₙ. With m the largest shift, and the sink as one more share whose O is 0:
//   t = Σ exp(mₙ - m) tₙ        L = m + log t        O = Σ exp(mₙ - m) Oₙ / t
// What is not finite, or has an L that is too large to be trusted, is marked for the redo.
//
// Tiling: a thread takes eight columns of a row, and loads them from several shares at once.
#pragma once

#include "cuda/attention/gradients/quick_notes.cuh"
#include "cuda/attention/gradients/row_dot.cuh"
#include "cuda/attention/scores/running_total.cuh"
#include "cuda/attention/selected/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// A thread's columns of a row.
template <class T>
class Eight {
 public:
  using Stored = Pack<T, 8>;

  /// Zeros unless the share `exists`. `place` is a multiple of 8.
  __device__ static Stored read(const Shares<T>& shares, uint32_t row, int place, bool exists) {
    Pack<uint4, sizeof(Stored) / 16> words{};
    const auto* source = reinterpret_cast<const uint4*>(shares.at(row, place));
    for (int n = 0; n < sizeof(Stored) / 16; ++n) {
      if (exists) words[n] = __ldcs(source + n);
    }
    Stored values;
    memcpy(&values, &words, sizeof(values));
    return values;
  }

  __device__ void add(const Stored& share, float weight) {
    for (int n = 0; n < 8; ++n) sums[n] += weight * convert<float>(share[n]);
  }
  __device__ void scale(float factor) {
    for (float& sum : sums.values) sum *= factor;
  }

  /// These two are for a row in the usual order.
  __device__ void add(const T* row, int cols, int place) {
    for_each_pair(cols, place, [&](int n, int col) {
      const auto pair = *reinterpret_cast<const Pack<T, 2>*>(row + col);
      sums[n] += convert<float>(pair[0]);
      sums[n + 1] += convert<float>(pair[1]);
    });
  }
  /// Returns whether all are finite.
  __device__ bool write(T* row, int cols, int place) const {
    bool is_finite = true;
    for_each_pair(cols, place, [&](int n, int col) {
      *reinterpret_cast<Pack<T, 2>*>(row + col) = {convert<T>(sums[n]), convert<T>(sums[n + 1])};
      is_finite &= ::isfinite(sums[n]) && ::isfinite(sums[n + 1]);
    });
    return is_finite;
  }

  Pack<float, 8> sums{};

 private:
  template <class F>
  __device__ static void for_each_pair(int cols, int place, F f) {
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      const int col = place / 32 * 32 + place % 32 / 4 + 4 * n;
      if (col < cols) f(n, col);
    }
  }
};

/// A row has `blockDim.x` lanes, and a block `blockDim.y` rows.
template <class T, bool kWeighs, int kSharesAtOnce>
__global__ void __launch_bounds__(kBlockThreads)
    attention_merge_queries(const __grid_constant__ Round<T> round,
                            const __grid_constant__ QueryMerge<T> merge) {
  await_last_kernel();
  const Entries& entries = round.entries;
  const uint32_t heads = entries.heads.value();
  const uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
  const uint32_t token = row / entries.heads;
  const uint32_t unit = round.first_unit + token / round.stretch;
  const int query = round.first_query_of(unit) + token % round.stretch;
  if (token / round.stretch >= round.unit_count || query >= entries.queries) return;
  const uint32_t head = round.pack_of(unit) * heads + row % entries.heads;
  const int32_t* blocks = entries.blocks + entries.first_of(round.pack_of(unit), query);
  const uint32_t first_share = token * round.slots() * heads + row % entries.heads;
  T* const target = merge.target[head].at(query, 0);
  float* const log_sum_exp = merge.log_sum_exp + int64_t{head} * entries.queries + query;

  RunningTotal<float> start;  // in powers of 2
  if (kWeighs && (merge.has_earlier || merge.sinks != nullptr))
    start = {tile::saturated_sum(merge.has_earlier ? *log_sum_exp : merge.sinks[head], kLog2E, 0),
             1};
  RunningTotal<float> all;
  bool is_finite = true;
  for (int place = 8 * threadIdx.x; place < round.of_queries.width; place += 8 * blockDim.x) {
    Eight<T> own;
    if (merge.has_earlier) own.add(target, merge.target.cols(), place);
    all = start;
    for (uint32_t first = 0; first < round.slots(); first += kSharesAtOnce) {
      bool exists[kSharesAtOnce];
#pragma unroll
      for (int n = 0; n < kSharesAtOnce; ++n)
        exists[n] = first + n < round.slots() &&
                    (!round.is_by_keys() || blocks[(first + n) / round.parts] >= 0);
      typename Eight<T>::Stored shares[kSharesAtOnce];
      float2 states[kSharesAtOnce];
#pragma unroll
      for (int n = 0; n < kSharesAtOnce; ++n) {
        const uint32_t share = first_share + (first + n) * heads;
        shares[n] = Eight<T>::read(round.of_queries, share, place, exists[n]);
        states[n] = kWeighs && exists[n] ? round.softmaxes[share] : float2{-INFINITY, 0};
      }
      float largest = all.largest;
      for (const float2 state : states) largest = fmaxf(largest, state.x);
      const float shift = largest == -INFINITY ? 0 : largest;
      const float decay = kWeighs ? tile::fast_exp2(all.largest - shift) : 1;
      own.scale(decay);
      all = {largest, all.total * decay};
#pragma unroll
      for (int n = 0; n < kSharesAtOnce; ++n) {
        const float weight = kWeighs ? tile::fast_exp2(states[n].x - shift) : 1;
        all.total += weight * states[n].y;
        own.add(shares[n], weight * merge.factor);
      }
    }
    if (kWeighs) own.scale(all.total == 0 ? 0 : 1 / all.total);
    is_finite &= own.write(target, merge.target.cols(), place);
  }

  if (merge.log_sum_exp == nullptr) {
    if (!is_finite) *merge.needs_redo = 1;
    return;
  }
  const uint32_t lanes = lanes_of_row();
  const float total = kWeighs ? fmaf(all.largest, 1 / kLog2E, ::log(all.total)) : 0;
  const bool holds =
      __all_sync(lanes, is_finite) && (total == -INFINITY || fabsf(total) < merge.largest_trusted);
  __syncwarp(lanes);  // all have read the earlier one
  if (threadIdx.x == 0) *log_sum_exp = holds ? total : NAN;
}

template <class T, int kSharesAtOnce>
__global__ void __launch_bounds__(kBlockThreads)
    attention_merge_keys(const __grid_constant__ Round<T> round,
                         const __grid_constant__ KeyMerge<T> merge) {
  await_last_kernel();
  const Entries& entries = round.entries;
  const int eights = round.of_keys.width / 8;
  const int64_t row = item_index() / eights;
  const int place = item_index() % eights * 8;
  const int key = row % entries.keys;
  const uint32_t head = round.first_unit / merge.units_per_head + row / entries.keys;
  const uint32_t begin = max(head * merge.units_per_head, round.first_unit);
  const uint32_t end = min((head + 1) * merge.units_per_head, round.first_unit + round.unit_count);
  if (begin >= end) return;

  const int width = round.of_queries.width;
  const float factor = place < width ? merge.dk_factor : merge.dv_factor;
  Eight<T> own;
  bool has_shares = false;
  for (uint32_t unit = begin; unit < end; ++unit) {
    const Bin bin = round.bins[int64_t{unit} * round.block_count + key / entries.block_size];
    const int32_t* list = round.lists + int64_t{unit} * round.entries_per_unit() + bin.begin;
    const uint32_t count = round.is_by_keys() ? round.tasks_of(bin) : bin.size;
    const uint32_t first_block = (unit - round.first_unit) * round.key_blocks();
    has_shares |= count > 0;
    for (uint32_t first = 0; first < count; first += kSharesAtOnce) {
      uint32_t blocks[kSharesAtOnce];
#pragma unroll
      for (int n = 0; n < kSharesAtOnce; ++n)
        blocks[n] =
            round.is_by_keys() ? bin.first_task + first + n : list[min(first + n, count - 1)];
      typename Eight<T>::Stored shares[kSharesAtOnce];
#pragma unroll
      for (int n = 0; n < kSharesAtOnce; ++n) {
        const uint32_t share =
            (first_block + blocks[n]) * entries.block_size.value() + key % entries.block_size;
        shares[n] = Eight<T>::read(round.of_keys, share, place, first + n < count);
      }
#pragma unroll
      for (const auto& share : shares) own.add(share, factor);
    }
  }

  const bool is_first = begin == head * merge.units_per_head;
  const bool is_last = end == (head + 1) * merge.units_per_head;
  if (!is_first && !is_last && !has_shares) return;
  auto* const carried = reinterpret_cast<Pack<float, 8>*>(merge.carried) + item_index();
  if (!is_first) {
    const Pack<float, 8> earlier = *carried;
    for (int n = 0; n < 8; ++n) own.sums[n] += earlier[n];
  }
  if (!is_last) {
    *carried = own.sums;
    return;
  }
  const tile::GlobalMatrix<T> target = place < width ? merge.dk[head] : merge.dv[head];
  const int within = place < width ? place : place - width;
  if (merge.has_earlier) own.add(target.at(key, 0), target.cols, within);
  if (!own.write(target.at(key, 0), target.cols, within)) *merge.needs_redo = 1;
}

/// Before the tasks of a backward pass. Eight lanes take a query.
template <class T>
__global__ void attention_take_notes(const __grid_constant__ GradientRedo<T> pass) {
  await_last_kernel();
  const int queries = pass.args.in.q.rows();
  const int64_t row = min(item_index() / 8, int64_t{pass.all_heads} * queries - 1);
  const uint32_t head = row / queries;
  const int query = row % queries;
  const float dot = dot_of_rows<2>(pass.args.out[head].at(query, 0),
                                   pass.grads.dout[head].at(query, 0), pass.args.out.cols());
  quick_note(pass.args, pass.grads, head, query, dot, item_index() == 8 * row,
             &pass.state->is_needed);
}

}  // namespace blksprs::cuda
