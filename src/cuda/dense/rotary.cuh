// (a, b) becomes (a cos θ - b sin θ, a sin θ + b cos θ), for each pair of columns. θ is reduced to
// less than a turn in f64, so that late positions are as exact as early ones.
//
// Tiling: a warp takes a few rows, and a lane every 32nd pair of each.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

constexpr int kWarpRows = RotaryArguments::kWarpRows;
constexpr double kPi = 3.14159265358979323846;

template <class T>
__global__ void rotary_pairs(const __grid_constant__ RotaryArguments args) {
  const Rotation& rotation = args.rotation;
  const int lane = threadIdx.x % kWarpSize;
  const int64_t first_row = item_index() / kWarpSize * kWarpRows;
  // Each of the first lanes finds a row for the whole warp.
  const auto offsets = args.rows.offsets(min(first_row + lane % kWarpRows, args.row_count - 1));
  const int64_t own_start = offsets[0];
  const int64_t at = offsets[1];
  const double own_position =
      (args.positions ? args.positions.get<double>(at) : at) + rotation.offset;
  for (int64_t first = 0; 2 * first < args.width; first += kWarpSize) {
    const int64_t n = first + lane;
    const bool turns = n < rotation.pairs;
    const int64_t a = turns && !rotation.interleaved ? n : 2 * n;
    const int64_t b = turns && !rotation.interleaved ? n + rotation.pairs : 2 * n + 1;
    const double frequency =
        rotation.direction * ::pow(rotation.base, -double(n) / rotation.pairs) / (2 * kPi);
    for (int r = 0; r < kWarpRows && first_row + r < args.row_count; ++r) {
      const int64_t start = __shfl_sync(kAllLanes, own_start, r);
      const double full_turns = __shfl_sync(kAllLanes, own_position, r) * frequency;
      const T x_a = a < args.width ? args.x.get<T>(start + a * args.col_stride) : 0;
      const T x_b = b < args.width ? args.x.get<T>(start + b * args.col_stride) : 0;
      T sine;
      T cosine;
      sincospi(static_cast<T>(2 * (full_turns - ::rint(full_turns))), &sine, &cosine);
      const int64_t target = (first_row + r) * args.width;
      if (a < args.width) args.out.set(target + a, turns ? x_a * cosine - x_b * sine : x_a);
      if (b < args.width) args.out.set(target + b, turns ? x_a * sine + x_b * cosine : x_b);
    }
  }
}

}  // namespace blksprs::cuda
