// gather:       out[o, n, i] = x[o, index[o, n, i], i]
// scatter_add:  out[o, index[o, n, i], i] += values[o, n, i]
//
// Tiling: a thread for each (o, n, i), or for a run of i that share their index, which scatters
// with an atomic. In deterministic mode the positions are sorted by their target instead, and the
// first of each run adds the run up in order.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

template <class Word>
__global__ void gather_words(const __grid_constant__ Indices indices, const Word* x, Word* out) {
  const int64_t position = item_index();
  if (position >= indices.count) return;
  const int64_t offset = indices(position);
  out[position] = offset < 0 ? Word{} : x[offset];
}

template <class T>
__global__ void scatter_atomically(const __grid_constant__ Indices indices, Values values, T* out) {
  using Atomic = std::conditional_t<std::is_integral_v<T>, unsigned long long, T>;
  const int64_t position = item_index();
  const int64_t offset = position < indices.count ? indices(position) : -1;
  if (offset >= 0)
    atomicAdd(reinterpret_cast<Atomic*>(out + offset),
              static_cast<Atomic>(values.get<T>(position)));
}

template <class = void>
__global__ void scatter_fours(const __grid_constant__ Indices indices, Floats values, float4* out) {
  const int64_t position = item_index();
  const int64_t offset = position < indices.count ? indices(position) : -1;
  if (offset < 0) return;
  const auto four = values.load<float, 4>(4 * position);
  tile::atomic_add(out + offset, {four[0], four[1], four[2], four[3]});
}

/// A key is the target's offset plus 1, so that 0 stands for none.
template <class = void>
__global__ void scatter_key_by_target(const __grid_constant__ Indices indices, int64_t* keys,
                                      int64_t* positions) {
  const int64_t position = item_index();
  if (position >= indices.count) return;
  keys[position] = indices(position) + 1;
  positions[position] = position;
}

template <class T>
__global__ void scatter_sum_runs(int64_t count, const int64_t* keys, const int64_t* positions,
                                 Values values, T* out) {
  const int64_t first = item_index();
  if (first >= count || keys[first] == (first == 0 ? 0 : keys[first - 1])) return;
  T total = 0;
  for (int64_t n = first; n < count && keys[n] == keys[first]; ++n)
    total += values.get<T>(positions[n]);
  out[keys[first] - 1] = total;
}

}  // namespace blksprs::cuda
