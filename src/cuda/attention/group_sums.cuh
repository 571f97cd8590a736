// out[b, h] = Σ x[b, h × copies + n], over n in order, and rounded from the compute type.
//
// Tiling: a thread takes 16 bytes of x.
#pragma once

#include "core/tensor/strided_loop.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// `packs` maps a pack of the result to its offsets in x and in the result.
template <class T>
__global__ void attention_group_sums(Floats x, int64_t head_stride, int copies,
                                     const __grid_constant__ StridedLoop<2> packs, int64_t count,
                                     Floats out) {
  constexpr int kWidth = 16 / sizeof(T);
  await_last_kernel();
  const int64_t n = item_index();
  if (n >= count) return;
  const auto offsets = n <= UINT32_MAX ? packs.offsets(static_cast<uint32_t>(n)) : packs.offsets(n);
  auto sums = Pack<T, kWidth>::of(0);
#pragma unroll 4
  for (int head = 0; head < copies; ++head) {
    const auto terms = x.load<T, kWidth>(offsets[0] + head * head_stride);
    for (int col = 0; col < kWidth; ++col) sums[col] += terms[col];
  }
  out.store(offsets[1], sums);
}

}  // namespace blksprs::cuda
