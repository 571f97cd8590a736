// L = log Σ exp(Lₙ) and O = Σ exp(Lₙ - L) Oₙ, over the splits n.
//
// Tiling: a block takes 32 columns of one query, and up to 32 warps share out the splits.
#include "core/pattern/plan.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/ptx.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kMostWarps = 32;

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
    merge(const T* outs, const T* log_sum_exps, int splits, int width, Floats out,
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

}  // namespace

int64_t split_count(const AttentionProblem& problem, TileShape shape, int64_t blocks,
                    int64_t resident) {
  constexpr int64_t kFewestKeysInPart = 64;
  constexpr int64_t kMostSplits = 512;
  const int64_t rows =
      leading(problem.pattern.shape(), 2).numel() * ceil_div(problem.q.size(2), shape.rows);
  const int64_t keys =
      planned_tile_estimate(problem.pattern, PlanRows::queries, shape) / rows * shape.cols;
  // One wave that is nearly full, or else so many that the last one matters little.
  const int64_t wanted =
      resident % blocks <= resident / 8 ? resident / blocks : 4 * resident / blocks;
  return std::max<int64_t>(std::min({wanted, keys / kFewestKeysInPart, kMostSplits}), 1);
}

AttentionOutputs allocate_splits(const Context& context, const AttentionOutputs& whole,
                                 int64_t splits) {
  Shape shape = whole.out.shape();
  shape[0] *= splits;
  const DType dtype = whole.log_sum_exp.dtype();
  return {context.allocate(shape, dtype), context.allocate(leading(shape, 1), dtype)};
}

void merge_splits(const Context& context, const AttentionOutputs& parts,
                  const AttentionOutputs& whole) {
  const Shape& rows = whole.log_sum_exp.shape();
  const int64_t width = whole.out.size(3);
  const int64_t splits = parts.out.size(0) / rows[0];
  const auto threads = static_cast<unsigned>(std::min<int64_t>(splits, kMostWarps) * kWarpSize);
  with_float_type(parts.out.dtype(), [&]<class T>(T) {
    launch_early(context, merge<T>,
                 {rows.numel(), threads, 0, static_cast<unsigned>(ceil_div(width, kWarpSize))},
                 context.use<T>(parts.out), context.use<T>(parts.log_sum_exp), splits, width,
                 {context, whole.out}, {rows, {leading(whole.out.strides(), 1)}},
                 context.use<T>(whole.log_sum_exp));
  });
}

}  // namespace blksprs::cuda
