// (a, b) becomes (a cos θ - b sin θ, a sin θ + b cos θ), for each pair of columns. θ is reduced to
// less than a turn in f64, so that late positions are as exact as early ones.
//
// Tiling: a warp takes a few rows, and a lane every 32nd pair of each.
#include <cmath>
#include <numbers>

#include "core/kernels/dense/rotary.hpp"
#include "core/tensor/strided_loop.hpp"
#include "cuda/kernels.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kWarpRows = 8;

struct Arguments {
  Floats x;
  Values positions;
  Floats out;
  /// From a row to its offsets in x and in the positions; without those, to the position itself.
  StridedLoop<2> rows;
  int64_t row_count;
  int64_t width;
  int64_t col_stride;
  Rotation rotation;
};

template <class T>
__global__ void turn_pairs(const __grid_constant__ Arguments args) {
  const Rotation& rotation = args.rotation;
  const int lane = threadIdx.x % kWarpSize;
  const int64_t first_row = item_index() / kWarpSize * kWarpRows;
  // Each of the first lanes finds a row for the whole warp.
  const auto [own_start, at] =
      args.rows.offsets(min(first_row + lane % kWarpRows, args.row_count - 1));
  const double own_position =
      (args.positions ? args.positions.get<double>(at) : at) + rotation.offset;
  for (int64_t first = 0; 2 * first < args.width; first += kWarpSize) {
    const int64_t n = first + lane;
    const bool turns = n < rotation.pairs;
    const int64_t a = turns && !rotation.interleaved ? n : 2 * n;
    const int64_t b = turns && !rotation.interleaved ? n + rotation.pairs : 2 * n + 1;
    const double frequency = rotation.direction *
                             ::pow(rotation.base, -double(n) / rotation.pairs) /
                             (2 * std::numbers::pi);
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

class Rotary : public RotaryKernels {
  Tensor rotate(const Tensor& x, const Tensor& positions, const Rotation& rotation) const override {
    const Context context(x.device());
    const Tensor out = context.allocate(x.shape(), x.dtype());
    const Shape rows = leading(x.shape(), 1);
    const Shape position_strides =
        positions.defined() ? broadcast_strides(positions.shape(), positions.strides(), rows)
                            : broadcast_strides({rows.back()}, {1}, rows);
    with_float_type(x.dtype(), [&]<class T>(T) {
      launch(context, turn_pairs<T>, thread_per_item(ceil_div(rows.numel(), kWarpRows) * kWarpSize),
             {{context, x},
              {context, positions},
              {context, out},
              {rows, {leading(x.strides(), 1), position_strides}},
              rows.numel(),
              x.size(-1),
              x.strides().back(),
              rotation});
    });
    return out;
  }
};

}  // namespace

const RotaryKernels& rotary_kernels() {
  static const Rotary kernels;
  return kernels;
}

}  // namespace blksprs::cuda
