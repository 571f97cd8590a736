// gather:       out[p] = values[t(p)]
// scatter_add:  out[t(p)] += values[p]
// where t(p) is the element that the stored position p names.
//
// Tiling: a thread takes one position, or four neighbours in a gather, and searches the layout
// again only when they name another block. A scatter lists t(p) and uses the dense kernel. Along
// the last axis, within_rows.cuh is faster.
#pragma once

#include "cuda/sparse/indexing/arguments.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

template <class = void>
__global__ void sparse_list_blocks(const __grid_constant__ Addresses addresses, int64_t block_rows,
                                   int64_t block_cols, int64_t* numbers) {
  const int64_t p = item_index();
  if (p >= addresses.count) return;
  const int shift = addresses.to.log_size;
  numbers[p] = addresses.map<1>(p, [&](int64_t batch, int64_t row, int64_t col) {
    return (batch * block_rows + (row >> shift)) * block_cols + (col >> shift);
  })[0];
}

template <class = void>
__global__ void sparse_list_targets(const __grid_constant__ Addresses addresses, int64_t* targets) {
  const int64_t p = item_index();
  if (p < addresses.count) targets[p] = addresses.locate<1>(p)[0];
}

template <class = void>
__global__ void sparse_keep_last(const __grid_constant__ Addresses addresses, long long* sources) {
  const int64_t p = item_index();
  const int64_t target = p < addresses.count ? addresses.locate<1>(p)[0] : -1;
  if (target >= 0) atomicMax(sources + target, static_cast<long long>(p));
}

template <class Word, int kWidth>
__global__ void sparse_gather(const __grid_constant__ Addresses addresses, const Word* values,
                              Pack<Word, kWidth>* out) {
  if (item_index() * kWidth >= addresses.count) return;
  const auto sources = addresses.locate<kWidth>(item_index() * kWidth);
  Pack<Word, kWidth> words;
  for (int n = 0; n < kWidth; ++n) words[n] = sources[n] < 0 ? 0 : values[sources[n]];
  out[item_index()] = words;
}

}  // namespace blksprs::cuda
