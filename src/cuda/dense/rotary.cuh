// (a, b) becomes (a cos θ - b sin θ, a sin θ + b cos θ), for each pair of columns. θ is reduced to
// less than a turn in f64, so that late positions are as exact as early ones.
//
// Tiling: a thread takes a pack of pairs in a *group* of up to four rows that have the same
// position, such as those of several heads. So the rows share the sines and cosines.
#pragma once

#include "cuda/dense/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/rounding.cuh"

namespace blksprs::cuda {

constexpr double kPi = 3.14159265358979323846;

template <class E, class T = ComputeType<E>>
struct Turn {
  Turn() = default;
  __device__ Turn(double full_turns, T magnitude) {
    const auto half_turns = static_cast<T>(2 * (full_turns - ::rint(full_turns)));
    if constexpr (sizeof(E) == 2) {  // within a turn, the hardware's are far finer than these types
      __sincosf(half_turns * static_cast<T>(kPi), &sine, &cosine);
    } else {
      sincospi(half_turns, &sine, &cosine);
    }
    sine *= magnitude;
    cosine *= magnitude;
  }

  __device__ void operator()(T& a, T& b) const {
    const T first = a * cosine - b * sine;
    b = a * sine + b * cosine;
    a = first;
  }

  T sine;
  T cosine;
};

template <class E, int kWidth>
__global__ void __launch_bounds__(kBlockThreads, sizeof(E) == 2 ? 3 : 2)
    rotary_pairs(const __grid_constant__ RotaryArguments<E> args) {
  using Elements = Pack<E, kWidth>;
  const Rotation& rotation = args.rotation;
  const int64_t group = item_index() / args.lanes;
  const int64_t n = (item_index() - group * args.lanes) * kWidth;
  const auto offsets = args.groups.offsets(group, args.group_count);
  const int64_t rows = min(args.shared.extent - offsets[3], int64_t{args.shared.in_group});
  const bool turns = n < rotation.pairs;
  const bool are_apart = turns && !rotation.interleaved;
  const int64_t a = are_apart ? n : 2 * n;
  const int64_t b = are_apart ? n + rotation.pairs : 2 * n + kWidth;
  const bool has_b = kWidth > 1 || b < args.width;
  double plain = ::exp(n * args.log_ratio);
  await_last_kernel();
  if (group >= args.group_count) return;

  const double position =
      (args.positions ? args.positions.template get<double>(offsets[1]) : offsets[1]) +
      rotation.offset;
  Elements loaded[kMostRowsInGroup][2] = {};
#pragma unroll
  for (int row = 0; row < kMostRowsInGroup; ++row) {
    const E* const x = args.x + offsets[0] + row * args.shared.x_stride;
    if (row < rows) loaded[row][0] = *reinterpret_cast<const Elements*>(x + a * args.col_stride);
    if (row < rows && has_b)
      loaded[row][1] = *reinterpret_cast<const Elements*>(x + b * args.col_stride);
  }
  const double turns_by_frequency = rotation.direction * (0.5 / kPi) * position;
  Turn<E> turn[kWidth];
#pragma unroll
  for (int k = 0; k < kWidth; ++k, plain *= args.ratio) {
    double frequency = plain;
    if (rotation.slowing.slowest != 1) frequency = rotation.slowing(plain, n + k);
    if (args.frequencies != nullptr && turns) frequency = args.frequencies[n + k];
    turn[k] = Turn<E>(turns_by_frequency * frequency, rotation.magnitude);
  }

#pragma unroll
  for (int row = 0; row < kMostRowsInGroup; ++row) {
    if (row >= rows) return;
    Pack<ComputeType<E>, kWidth> both[2] = {convert_pack<ComputeType<E>>(loaded[row][0]),
                                            convert_pack<ComputeType<E>>(loaded[row][1])};
    const auto nth = [&](int k) -> auto& { return both[k / kWidth][k % kWidth]; };
    if (are_apart) {
#pragma unroll
      for (int k = 0; k < kWidth; ++k) turn[k](both[0][k], both[1][k]);
    } else if (turns) {
#pragma unroll
      for (int k = 0; k < kWidth; ++k) turn[k](nth(2 * k), nth(2 * k + 1));
    }
    E* const out = args.out + offsets[2] + row * args.shared.out_stride;
    store_rounded<kWidth>(out + a, both[0].values);
    if (has_b) store_rounded<kWidth>(out + b, both[1].values);
  }
}

}  // namespace blksprs::cuda
