// gather:       out[o, n, i] = x[o, index[o, n, i], i]
// scatter:      out[o, index[o, n, i], i] = values[o, n, i]
// scatter_add:  out[o, index[o, n, i], i] += values[o, n, i]
//
// Tiling: a thread for each (o, n, i), or for a run of i that share their index, which adds with an
// atomic. Or else the positions are sorted by their target, and the first of each run adds it up in
// order. A long run is summed in chunks first.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/dense/tensor_list.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

template <class Word>
__global__ void gather_words(const __grid_constant__ Indices indices, const Word* x, Word* out) {
  constexpr int kWords = gathered_by_thread(sizeof(Word));
  const auto position = [](int n) {
    return (int64_t{blockIdx.x} * kWords + n) * kBlockThreads + threadIdx.x;
  };
  const auto offsets = indices.offsets<kWords>(position(0));
  Word words[kWords];
#pragma unroll
  for (int n = 0; n < kWords; ++n) words[n] = offsets[n] < 0 ? Word{} : x[offsets[n]];
#pragma unroll
  for (int n = 0; n < kWords; ++n) {
    if (position(n) < indices.count) out[position(n)] = words[n];
  }
}

template <class Word>
__global__ void scatter_words(const __grid_constant__ Indices indices, const Word* values,
                              Word* out) {
  const int64_t position = item_index();
  const int64_t offset = indices(position);
  if (offset >= 0) out[offset] = values[position];
}

/// The keys are sorted, and each is an offset plus 1.
template <class Word>
__global__ void scatter_last_words(int64_t count, const int64_t* keys, const int64_t* positions,
                                   const Word* values, Word* out) {
  const int64_t n = item_index();
  if (n < count && keys[n] > 0 && (n + 1 == count || keys[n + 1] != keys[n]))
    out[keys[n] - 1] = values[positions[n]];
}

/// Each block counts for itself, which spares the few counters in memory most of their atomics.
template <class Index>
__global__ void count_few(const Index* x, int64_t count, int length, unsigned long long* out) {
  __shared__ uint32_t own[kMostCountedInBlock];
  for (int n = threadIdx.x; n < length; n += kBlockThreads) own[n] = 0;
  __syncthreads();
#pragma unroll 8
  for (int64_t n = item_index(); n < count; n += int64_t{gridDim.x} * kBlockThreads)
    atomicAdd(own + __ldg(x + n), 1);
  __syncthreads();
  for (int n = threadIdx.x; n < length; n += kBlockThreads) {
    if (own[n] > 0) atomicAdd(out + n, own[n]);
  }
}

template <class Word>
__global__ void join_words(const __grid_constant__ TensorList<JoinedItem> list, int64_t pitch) {
  await_last_kernel();
  const int index = list.own_index();
  const JoinedItem& item = list.items[index];
  const auto first = static_cast<uint32_t>((blockIdx.x - list.first_blocks[index]) * kChunk);
  const auto place = [&](int n) { return first + n * kBlockThreads + threadIdx.x; };
  const auto offset = [&](int n, int64_t of_run) {
    return place(n) / item.run * of_run + place(n) % item.run;
  };
  Word words[kChunk / kBlockThreads];
#pragma unroll
  for (int n = 0; n < kChunk / kBlockThreads; ++n) {
    if (place(n) < item.count)
      words[n] = static_cast<const Word*>(item.source)[offset(n, item.pitch)];
  }
#pragma unroll
  for (int n = 0; n < kChunk / kBlockThreads; ++n) {
    if (place(n) < item.count) static_cast<Word*>(item.target)[offset(n, pitch)] = words[n];
  }
}

template <class T>
__global__ void scatter_atomically(const __grid_constant__ Indices indices, Values values, T* out) {
  using Atomic = std::conditional_t<std::is_integral_v<T>, unsigned long long, T>;
  const int64_t position = item_index();
  const int64_t offset = indices(position);
  if (offset >= 0)
    atomicAdd(reinterpret_cast<Atomic*>(out + offset),
              static_cast<Atomic>(values.get<T>(position)));
}

template <class = void>
__global__ void scatter_fours(const __grid_constant__ Indices indices, Floats values, float4* out) {
  const int64_t position = item_index();
  const int64_t offset = indices(position);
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

/// The first place from `low` on whose key is another than the one before it.
__device__ inline int64_t end_of_run(const int64_t* keys, int64_t low, int64_t high) {
  const int64_t key = keys[low - 1];
  if (low == high || keys[low] != key) return low;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (keys[middle] == key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// With `is_spilling` there is a thread for each chunk and pack of a row, and else for each key.
template <class T, int kWidth>
__global__ void scatter_sum_runs(const __grid_constant__ SortedRuns runs, bool is_spilling) {
  constexpr int kChunk = SortedRuns::kChunk;
  const int64_t chunks = ceil_div(runs.count, kChunk);
  const int64_t each = is_spilling ? chunks : runs.count;
  const int64_t col = item_index() * kWidth % runs.width;
  const int64_t first = item_index() * kWidth / runs.width % each * (is_spilling ? kChunk : 1);
  const int64_t layer = item_index() * kWidth / runs.width / each;
  if (layer >= runs.layers) return;
  const int64_t key = runs.keys[first];
  const bool continues = first > 0 && runs.keys[first - 1] == key;
  if (key == 0 || continues != is_spilling) return;
  const int64_t chunk_end = min(round_up(first + 1, kChunk), runs.count);
  const int64_t end = end_of_run(runs.keys, first + 1, is_spilling ? chunk_end : runs.count);
  const auto spill = [&](int64_t start) -> auto& {
    return *reinterpret_cast<Pack<T, kWidth>*>(
        static_cast<T*>(runs.spills) + (layer * chunks + start / kChunk) * runs.width + col);
  };
  const int64_t target = (layer * runs.out_rows + key - 1) * runs.width + col;
  auto total = is_spilling ? Pack<T, kWidth>::of(0) : runs.out.load<T, kWidth>(target);
  const auto add = [&](const Pack<T, kWidth>& terms) {
    for (int n = 0; n < kWidth; ++n) total[n] += terms[n];
  };
  runs.values.with_pointer([&]<class Element>(const Element* values) {
#pragma unroll 4
    for (int64_t n = first; n < min(end, chunk_end); ++n)
      add(convert_pack<T>(*reinterpret_cast<const Pack<Element, kWidth>*>(
          values + (layer * runs.count + runs.positions[n]) * runs.width + col)));
  });
#pragma unroll 8
  for (int64_t start = chunk_end; start < end; start += kChunk) add(spill(start));
  if (is_spilling) {
    spill(first) = total;
  } else {
    runs.out.store(target, total);
  }
}

}  // namespace blksprs::cuda
