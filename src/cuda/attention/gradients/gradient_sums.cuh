// result[b, h] = Σ sums[b, h × copies + n], over n in order, and rounded from the compute type.
//
// Tiling: a thread takes 16 bytes of the sums, and a layer of the grid one gradient.
#pragma once

#include "cuda/attention/gradients/summed_gradient.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

template <class T>
__global__ void attention_gradient_sums(const __grid_constant__ std::array<SumsToRound, 3> all) {
  using Sums = Pack<T, 16 / sizeof(T)>;
  await_last_kernel();
  const SumsToRound& own = all[blockIdx.y];
  const int64_t n = item_index();
  if (n >= own.count) return;
  const auto offsets =
      n <= UINT32_MAX ? own.packs.offsets(static_cast<uint32_t>(n)) : own.packs.offsets(n);
  const T* first = static_cast<const T*>(own.sums) + offsets[0];
  Sums sums = Sums::of(0);
#pragma unroll 4
  for (int copy = 0; copy < own.copies; ++copy) {
    const Sums terms = *reinterpret_cast<const Sums*>(first + copy * own.head_stride);
    for (int col = 0; col < 16 / sizeof(T); ++col) sums[col] += terms[col];
  }
  own.result.store(offsets[1], sums);
}

}  // namespace blksprs::cuda
