// y[o, i] = reduce over n of x[o, n, i].
//
// Tiling: a block takes a few neighbouring outputs, with several lanes striding along n for each,
// and neighbouring threads on neighbouring addresses. A long axis is cut into chunks whose results
// are reduced again. The order is fixed, so the result is the same on every run.
#include <bit>
#include <limits>

#include "core/kernels/dense/reduction.hpp"
#include "core/tensor/copy.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

/// A lane folds at most this many values, which also bounds the growth of rounding errors.
constexpr int kValuesPerLane = 32;
constexpr int kLoadsAtOnce = 8;

struct Cut {
  AxisSplit shape;
  int64_t chunks;
  int lanes;  ///< for one output; a power of two
};

template <class T>
__device__ T neutral_of(ReduceOp op) {
  using Limits = std::numeric_limits<T>;
  if (op == ReduceOp::max) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if (op == ReduceOp::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return 0;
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
    x.with_pointer([&](const auto* values) {
      for (int64_t start = first + lane; start < end; start += kLoadsAtOnce * cut.lanes) {
        std::remove_cvref_t<decltype(*values)> loaded[kLoadsAtOnce];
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

class Reductions : public ReductionKernels {
  Tensor reduce(ReduceOp op, const Tensor& input) const override {
    const Context context(input.device());
    const Tensor x = contiguous_of(input);
    const AxisSplit shape = split_at(x.shape(), 1);
    const auto power_of_two = [](int64_t count, int64_t most) {
      return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
    };
    const int most_lanes = kBlockThreads / power_of_two(shape.inner, kWarpSize);
    const int lanes = power_of_two(ceil_div(shape.extent, 4), most_lanes);
    const Cut cut{shape, ceil_div(shape.extent, lanes * kValuesPerLane), lanes};

    Tensor y = context.allocate({shape.outer, cut.chunks, shape.inner}, compute_type(x.dtype()));
    with_compute_type(x.dtype(), [&]<class T>(T) {
      launch_early(context, reduce_chunks<T>, thread_per_item(y.numel() * lanes), op, {context, x},
                   context.use<T>(y), cut);
    });
    if (cut.chunks == 1) return reshaped(std::move(y), {shape.outer, shape.inner});
    return reduce(op, y);
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const Reductions kernels;
  return kernels;
}

}  // namespace blksprs::cuda
