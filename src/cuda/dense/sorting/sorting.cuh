// The parts of a stable argsort. Each element stands as an unsigned key of the same order.
//
// Tiling: in a short row, a thread counts the keys that come before its own. To find the first few
// of a long row, a block narrows down the last one's key, eight bits at a time, by counting. Its
// warps then collect the winners in their order, each from its own stretch of the row.
#pragma once

#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ordered_key.cuh"

namespace blksprs::cuda {

template <class Key>
__device__ Key key_at(const Values& x, int64_t offset, bool descending) {
  Key key;
  x.with_pointer([&](const auto* data) { key = sort_key<Key>(data[offset], descending); });
  return key;
}

template <class Key>
__global__ void sort_by_counting(Values x, int64_t rows, int width, bool descending, int count,
                                 int64_t* order) {
  await_last_kernel();
  __shared__ Key keys[kBlockThreads];
  const int rows_in_block = kBlockThreads / width;
  const int col = threadIdx.x % width;
  const int64_t row = int64_t{blockIdx.x} * rows_in_block + threadIdx.x / width;
  const bool exists = threadIdx.x / width < rows_in_block && row < rows;
  const Key own = keys[threadIdx.x] = exists ? key_at<Key>(x, row * width + col, descending) : 0;
  __syncthreads();
  if (!exists) return;
  int rank = 0;
  for (int other = 0; other < width; ++other) {
    const Key key = keys[threadIdx.x - col + other];
    rank += key < own || (key == own && other < col);
  }
  if (rank < count) order[row * count + rank] = col;
}

/// The winners are the keys whose `known` bits are below `prefix`, and the first `ties` that equal
/// it.
template <class Key>
struct Threshold {
  Key known;
  Key prefix;
  uint32_t ties;
  bool takes_all_ties;
};

/// Calls `f(key, column, exists)` with all lanes of a warp, which reads from `begin` to `end` in
/// order.
template <class Key, class Element, class F>
__device__ void for_each_key(const Element* row, int begin, int end, bool descending, F f) {
  constexpr int kAtOnce = 8;
  for (int start = begin + threadIdx.x % kWarpSize; start - threadIdx.x % kWarpSize < end;
       start += kAtOnce * kWarpSize) {
    Element loaded[kAtOnce];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) loaded[n] = row[min(start + n * kWarpSize, end - 1)];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n)
      f(sort_key<Key>(loaded[n], descending), start + n * kWarpSize, start + n * kWarpSize < end);
  }
}

/// A warp finds the digit at which the running count reaches the number of ties.
template <class Key>
__device__ void narrow(Threshold<Key>& shared, const uint32_t* counts, int shift) {
  const uint32_t* const own = counts + 8 * threadIdx.x;
  const uint32_t wanted = shared.ties;
  uint32_t total = 0;
  for (int n = 0; n < 8; ++n) total += own[n];
  uint32_t before = running_sum(total) - total;
  __syncwarp();
  for (int n = 0; n < 8; before += own[n++]) {
    if (before >= wanted || before + own[n] < wanted) continue;
    shared = {shared.known | Key{0xFF} << shift, shared.prefix | Key{8 * threadIdx.x + n} << shift,
              wanted - before, before + own[n] == wanted};
  }
}

/// From each of `parts` equal parts of a row, the first `count` in the sort and their positions,
/// in the order in which they lie.
template <class Element, class Key>
__global__ void __launch_bounds__(1024)
    select_first(const Element* x, int64_t width, int parts, bool descending, int first_bit,
                 int count, Element* values, int64_t* positions) {
  await_last_kernel();
  __shared__ uint32_t counts[256];
  __shared__ Threshold<Key> shared;
  __shared__ uint32_t wins_of[kWarpSize];
  __shared__ uint32_t ties_of[kWarpSize];
  const int64_t first = width * (blockIdx.x % parts) / parts;
  const auto length = static_cast<int>(width * (blockIdx.x % parts + 1) / parts - first);
  const Element* const row = x + blockIdx.x / parts * width + first;
  const int warp = threadIdx.x / kWarpSize;
  const auto stretch =
      static_cast<int>(round_up(ceil_div(length, blockDim.x / kWarpSize), kWarpSize));
  const auto each = [&](auto f) {
    for_each_key<Key>(row, warp * stretch, min((warp + 1) * stretch, length), descending, f);
  };

  Threshold<Key> threshold{0, 0, static_cast<uint32_t>(count), false};
  if (threadIdx.x == 0) shared = threshold;
  for (int shift = 8 * sizeof(Key) - 8; shift + 8 > first_bit && !threshold.takes_all_ties;
       shift -= 8) {
    for (int digit = threadIdx.x; digit < 256; digit += blockDim.x) counts[digit] = 0;
    __syncthreads();
    each([&](Key key, int, bool exists) {
      if (exists && (key & threshold.known) == threshold.prefix)
        atomicAdd(&counts[key >> shift & 0xFF], 1);
    });
    __syncthreads();
    if (warp == 0) narrow(shared, counts, shift);
    __syncthreads();
    threshold = shared;
  }

  uint32_t wins = 0;
  uint32_t ties = 0;
  each([&](Key key, int, bool exists) {
    wins += exists && (key & threshold.known) < threshold.prefix;
    ties += exists && (key & threshold.known) == threshold.prefix;
  });
  wins = reduce_lanes(wins, Plus());
  ties = reduce_lanes(ties, Plus());
  if (threadIdx.x % kWarpSize == 0) wins_of[warp] = wins, ties_of[warp] = ties;
  __syncthreads();
  if (wins + ties == 0) return;
  wins = ties = 0;
  for (int other = 0; other < warp; ++other) wins += wins_of[other], ties += ties_of[other];
  int64_t next = int64_t{blockIdx.x} * count + wins + min(ties, threshold.ties);
  each([&](Key key, int col, bool exists) {
    if (!__any_sync(kAllLanes, exists && (key & threshold.known) <= threshold.prefix)) return;
    const bool is_tie = exists && (key & threshold.known) == threshold.prefix;
    const bool is_early = place_if(is_tie, ties) < threshold.ties;
    const bool takes = is_tie ? is_early : exists && (key & threshold.known) < threshold.prefix;
    const int64_t place = place_if(takes, next);
    if (takes) values[place] = row[col], positions[place] = first + col;
  });
}

template <class Key>
__global__ void sort_key_by_value(Values x, int64_t count, bool descending, int first_bit,
                                  uint64_t* keys, int64_t* positions) {
  const int64_t n = item_index();
  if (n >= count) return;
  keys[n] = key_at<Key>(x, n, descending) >> first_bit;
  positions[n] = n;
}

/// Splits each position into its row, which is the new key, and its column.
template <class = void>
__global__ void sort_key_by_row(int64_t count, int64_t width, int64_t* keys, int64_t* positions) {
  const int64_t n = item_index();
  if (n >= count) return;
  keys[n] = positions[n] / width;
  positions[n] %= width;
}

}  // namespace blksprs::cuda
