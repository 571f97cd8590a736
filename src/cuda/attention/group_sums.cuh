// out[b, h] = Σ x[b, h × group + g], over g in order, in the compute type.
//
// Tiling: a thread takes one element, or eight neighbours of f16 or bf16.
#pragma once

#include "core/tensor/strided_loop.cuh"
#include "cuda/tile/threads.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// `packs` maps a pack of the result to its offsets in x and in the result.
template <class T, int kWidth>
__global__ void attention_group_sums(Floats x, int64_t head_stride, int group,
                                     const __grid_constant__ StridedLoop<2> packs, int64_t count,
                                     Floats out) {
  const int64_t n = item_index();
  if (n >= count) return;
  const auto offsets = n <= UINT32_MAX ? packs.offsets(static_cast<uint32_t>(n)) : packs.offsets(n);
  auto sums = Pack<T, kWidth>::of(0);
#pragma unroll 4
  for (int head = 0; head < group; ++head) {
    const auto terms = x.load<T, kWidth>(offsets[0] + head * head_stride);
    for (int col = 0; col < kWidth; ++col) sums[col] += terms[col];
  }
  out.store(offsets[1], sums);
}

}  // namespace blksprs::cuda
