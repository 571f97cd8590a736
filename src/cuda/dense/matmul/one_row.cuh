// c = x weightᵀ + bias + addend, for a single row x, as in decoding. It is bound by reading the
// weights, and so short that the time until they flow matters. Long runs of one row flow fastest,
// which rules out the tensor cores.
//
// Tiling: a warp takes one row of the weights, or a part of one, and has 4 KiB of it under way.
#pragma once

#include "cuda/dense/matmul/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

using namespace tile;

template <class T>
__device__ void add_products(float2& sums, uint4 a, uint4 b) {
  const auto add = [&](uint32_t left, uint32_t right) {
    const float2 x = unpack_pair<T>(left);
    const float2 y = unpack_pair<T>(right);
    sums = {fmaf(x.x, y.x, sums.x), fmaf(x.y, y.y, sums.y)};
  };
  add(a.x, b.x), add(a.y, b.y), add(a.z, b.z), add(a.w, b.w);
}

/// Unless it `kHasRest`, whole stretches fill the rows.
template <class T, bool kHasRest>
__global__ void __launch_bounds__(OneRow<T>::kWarps* kWarpSize, 8)
    matmul_one_row(const __grid_constant__ OneRow<T> args) {
  constexpr int kWarps = OneRow<T>::kWarps;
  constexpr int kStretch = OneRow<T>::kStretch;
  constexpr int kStep = 8 * kWarpSize;
  constexpr int kLoads = kStretch / kStep;
  const int col = (blockIdx.x * kWarps + warp_index()) >> args.log_parts;
  const int parts = 1 << args.log_parts;
  const int part = warp_index() & (parts - 1);
  const T* const weights = args.weight.at(min(col, args.weight.rows - 1), 0);
  const int depth = args.weight.cols;
  await_last_kernel();

  float2 sums{};
  for (int start = part * kStretch + 8 * lane_index(); start < depth; start += parts * kStretch) {
    const auto is_inside = [&](int n) { return !kHasRest || start + n * kStep < depth; };
    uint4 loaded[kLoads] = {};
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      if (is_inside(n)) loaded[n] = load_streaming(weights + start + n * kStep);
    }
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      const auto* const x = reinterpret_cast<const uint4*>(args.x + start + n * kStep);
      if (is_inside(n)) add_products<T>(sums, *x, loaded[n]);
    }
  }

  float total = reduce_lanes(sums.x + sums.y, Plus());
  __shared__ float of_warps[kWarps];
  if (lane_index() == 0) of_warps[warp_index()] = total;
  if (parts > 1) __syncthreads();
  if (part > 0 || lane_index() > 0 || col >= args.weight.rows) return;
  for (int n = 1; n < parts; ++n) total += of_warps[warp_index() + n];
  if (args.bias.values) total += args.bias.template get<float>(0, 0, col);
  if (args.addend.values) total += args.addend.template get<float>(0, 0, col);
  args.c.set(col, total);
}

}  // namespace blksprs::cuda
