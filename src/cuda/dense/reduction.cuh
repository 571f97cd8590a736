// y[o, i] = reduce over n of x[o, n, i].
//
// Tiling: a block takes a few neighbouring outputs, with several lanes striding along n for each,
// and neighbouring threads on neighbouring addresses. A long axis is cut into chunks whose results
// are reduced again. The order is fixed, so the result is the same on every run.
#pragma once

#include "core/kernels/dense/reduction.cuh"
#include "cuda/dense/arguments.cuh"
#include "cuda/tile/early_launch.cuh"

namespace blksprs::cuda {

constexpr int kValuesPerLane = Cut::kValuesPerLane;
constexpr int kLoadsAtOnce = 8;

template <class T>
__device__ T neutral_of(ReduceOp op) {
  if (op == ReduceOp::sum) return 0;
  if constexpr (std::is_integral_v<T>) {
    return op == ReduceOp::max ? INT64_MIN : INT64_MAX;
  } else {
    return op == ReduceOp::max ? -INFINITY : INFINITY;
  }
}

template <class T>
__device__ T combine(ReduceOp op, T a, T b) {
  return op == ReduceOp::max ? Larger()(a, b) : op == ReduceOp::min ? Smaller()(a, b) : a + b;
}

/// Writes [outer, chunks, inner].
template <class T>
__global__ void reduce_chunks(ReduceOp op, Values x, T* y, Cut cut) {
  await_last_kernel();
  const auto [outer, extent, inner] = cut.shape;
  const int outputs_per_block = kBlockThreads / cut.lanes;
  const int lane_step = inner == 1 ? 1 : outputs_per_block;
  const int lane = threadIdx.x / lane_step % cut.lanes;
  const int64_t output = int64_t{blockIdx.x} * outputs_per_block +
                         (inner == 1 ? threadIdx.x / cut.lanes : threadIdx.x % outputs_per_block);
  const bool active = output < outer * cut.chunks * inner;

  T total = neutral_of<T>(op);
  if (active) {
    const int64_t first = output / inner % cut.chunks * cut.lanes * kValuesPerLane;
    const int64_t end = min(first + cut.lanes * kValuesPerLane, extent);
    const int64_t base = output / inner / cut.chunks * extent * inner + output % inner;
    x.with_pointer([&]<class Element>(const Element* values) {
      for (int64_t start = first + lane; start < end; start += kLoadsAtOnce * cut.lanes) {
        Element loaded[kLoadsAtOnce];
        for (int n = 0; n < kLoadsAtOnce; ++n)
          loaded[n] = values[base + min(start + n * cut.lanes, end - 1) * inner];
        for (int n = 0; n < kLoadsAtOnce; ++n) {
          if (start + n * cut.lanes < end) total = combine(op, total, convert<T>(loaded[n]));
        }
      }
    });
  }

  __shared__ T totals[kBlockThreads];
  for (int half = cut.lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (lane < half) total = combine(op, total, totals[threadIdx.x + half * lane_step]);
  }
  if (active && lane == 0) y[output] = total;
}

}  // namespace blksprs::cuda
