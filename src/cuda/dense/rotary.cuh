// (a, b) becomes (a cos θ - b sin θ, a sin θ + b cos θ), for each pair of columns. θ is reduced to
// less than a turn in f64, so that late positions are as exact as early ones.
//
// Tiling: a warp takes up to 32 rows, a few side by side. A lane keeps its pack of pairs, and so
// its frequencies, for all of them.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/rounding.cuh"

namespace blksprs::cuda {

constexpr double kPi = 3.14159265358979323846;

template <class E, class T = ComputeType<E>>
__device__ void turn(double full_turns, T& a, T& b) {
  const auto half_turns = static_cast<T>(2 * (full_turns - ::rint(full_turns)));
  T sine;
  T cosine;
  if constexpr (sizeof(E) == 2) {  // within a turn, the hardware's are far finer than these types
    __sincosf(half_turns * static_cast<T>(kPi), &sine, &cosine);
  } else {
    sincospi(half_turns, &sine, &cosine);
  }
  const T first = a * cosine - b * sine;
  b = a * sine + b * cosine;
  a = first;
}

template <class E, int kWidth>
__global__ void __launch_bounds__(kBlockThreads, sizeof(E) == 2 ? 4 : 2)
    rotary_pairs(const __grid_constant__ RotaryArguments<E> args) {
  using Elements = Pack<E, kWidth>;
  constexpr int kAtOnce = 4;
  await_last_kernel();
  const Rotation& rotation = args.rotation;
  const int lane = threadIdx.x % kWarpSize;
  const int side_by_side = kWarpSize / args.lanes;
  const int64_t first_row = item_index() / kWarpSize * args.warp_rows;
  const auto rows = static_cast<int>(min(args.row_count - first_row, int64_t{args.warp_rows}));
  if (rows <= 0) return;
  // Each lane finds a row for the whole warp.
  const int64_t own_row = first_row + min(lane, rows - 1);
  const auto offsets = args.row_count <= UINT32_MAX
                           ? args.rows.offsets(static_cast<uint32_t>(own_row))
                           : args.rows.offsets(own_row);
  const double own_position =
      (args.positions ? args.positions.template get<double>(offsets[1]) : offsets[1]) +
      rotation.offset;

  for (int64_t first = 0; 2 * first < args.width; first += args.lanes * kWidth) {
    const int64_t n = first + lane % args.lanes * kWidth;
    const bool turns = n < rotation.pairs;
    const bool are_apart = turns && !rotation.interleaved;
    const int64_t a = are_apart ? n : 2 * n;
    const int64_t b = are_apart ? n + rotation.pairs : 2 * n + kWidth;
    double frequencies[kWidth];
    for (int k = 0; k < kWidth; ++k)
      frequencies[k] = k == 0 ? rotation.direction * ::exp(n * args.log_ratio) / (2 * kPi)
                              : frequencies[k - 1] * args.ratio;
    for (int start = 0; start < rows; start += kAtOnce * side_by_side) {
      const auto row_of = [&](int step) { return start + step * side_by_side + lane / args.lanes; };
      Elements loaded[kAtOnce][2] = {};
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step) {
        const E* const x = args.x + __shfl_sync(kAllLanes, offsets[0], row_of(step) % kWarpSize);
        if (row_of(step) < rows && a < args.width)
          loaded[step][0] = *reinterpret_cast<const Elements*>(x + a * args.col_stride);
        if (row_of(step) < rows && b < args.width)
          loaded[step][1] = *reinterpret_cast<const Elements*>(x + b * args.col_stride);
      }
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step) {
        const double position = __shfl_sync(kAllLanes, own_position, row_of(step) % kWarpSize);
        if (row_of(step) >= rows) continue;
        Pack<ComputeType<E>, kWidth> both[2] = {convert_pack<ComputeType<E>>(loaded[step][0]),
                                                convert_pack<ComputeType<E>>(loaded[step][1])};
        const auto nth = [&](int k) -> auto& { return both[k / kWidth][k % kWidth]; };
#pragma unroll
        for (int k = 0; k < kWidth; ++k) {
          if (are_apart) turn<E>(position * frequencies[k], both[0][k], both[1][k]);
          if (turns && !are_apart) turn<E>(position * frequencies[k], nth(2 * k), nth(2 * k + 1));
        }
        E* const out = args.out + (first_row + row_of(step)) * args.width;
        if (a < args.width) store_rounded<kWidth>(out + a, both[0].values);
        if (b < args.width) store_rounded<kWidth>(out + b, both[1].values);
      }
    }
  }
}

}  // namespace blksprs::cuda
