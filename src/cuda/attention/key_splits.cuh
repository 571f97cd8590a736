// L = log Σ exp(Lₙ) and O = Σ exp(Lₙ - L) Oₙ, over the splits n.
//
// Tiling: a block takes 32 columns of one query, and up to 32 warps share out the splits.
#pragma once

#include "core/tensor/strided_loop.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

constexpr int kMostWarps = 32;  // that a block can have

/// Sums of weights, and of weighted values, relative to exp(shift).
template <class T>
struct Share {
  /// To a shift that is no lower.
  __device__ void move_to(T higher) {
    const T factor = higher == -INFINITY ? 0 : ::exp(shift - higher);
    *this = {higher, total * factor, sum * factor};
  }

  T shift = -INFINITY;
  T total = 0;
  T sum = 0;
};

template <class T>
__global__ void __launch_bounds__(kMostWarps* kWarpSize)
    attention_merge_splits(const T* outs, const T* log_sum_exps, int splits, int width, Floats out,
                           const __grid_constant__ StridedLoop<1> out_rows, T* log_sum_exp) {
  const int lane = tile::lane_index();
  const int warp = tile::warp_index();
  const int warps = blockDim.x / kWarpSize;
  const int col = blockIdx.y * kWarpSize + lane;
  const int64_t target = out_rows.offsets(blockIdx.x)[0] + col;
  await_last_kernel();
  Share<T> own;
  for (int64_t n = warp; n < splits; n += warps) {
    const int64_t row = n * gridDim.x + blockIdx.x;
    Share<T> part{log_sum_exps[row], 1, outs[row * width + min(col, width - 1)]};
    own.move_to(Larger()(own.shift, part.shift));
    part.move_to(own.shift);
    own = {own.shift, own.total + part.total, own.sum + part.sum};
  }

  __shared__ T shifts[kMostWarps];
  __shared__ T totals[kMostWarps];
  __shared__ T sums[kMostWarps][kWarpSize];
  if (lane == 0) shifts[warp] = own.shift;
  __syncthreads();
  own.move_to(reduce_lanes(shifts[min(lane, warps - 1)], Larger()));
  if (lane == 0) totals[warp] = own.total;
  sums[warp][lane] = own.sum;
  __syncthreads();
  if (warp > 0 || col >= width) return;
  for (int other = 1; other < warps; ++other)
    own = {own.shift, own.total + totals[other], own.sum + sums[other][lane]};
  out.set(target, own.total == 0 ? 0 : own.sum / own.total);
  if (col == 0) log_sum_exp[blockIdx.x] = own.shift + ::log(own.total);
}

}  // namespace blksprs::cuda
