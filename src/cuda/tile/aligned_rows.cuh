// out = x, with zeros around it.
//
// Tiling: a thread writes 16 bytes of a row, and reads their elements one by one.
#pragma once

#include "core/tensor/strided_loop.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// `matrices` gives the offset of each of x's, and `out` is contiguous.
template <class T>
__global__ void pad_matrices(const void* x, const __grid_constant__ StridedLoop<1> matrices,
                             std::array<int64_t, 2> strides, std::array<int64_t, 2> extents,
                             std::array<int64_t, 2> padded, int64_t count, void* out) {
  constexpr int kWidth = 16 / sizeof(T);
  await_last_kernel();
  const auto write = [&]<class Index>(Index n) {
    const auto packs = static_cast<Index>(padded[1] / kWidth);
    const auto rows = static_cast<Index>(padded[0]);
    const int64_t row = n / packs % rows;
    const int64_t col = n % packs * kWidth;
    const T* own = static_cast<const T*>(x) + matrices.offsets(n / packs / rows)[0] +
                   row * strides[0] + col * strides[1];
    const int inside = row < extents[0] ? min(extents[1] - col, int64_t{kWidth}) : 0;
    Pack<T, kWidth> pack;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) pack[c] = c < inside ? own[c * strides[1]] : 0;
    static_cast<Pack<T, kWidth>*>(out)[n] = pack;
  };
  const int64_t n = item_index();
  if (n < count) count <= UINT32_MAX ? write(static_cast<uint32_t>(n)) : write(n);
}

}  // namespace blksprs::cuda
