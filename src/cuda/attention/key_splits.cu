// L = log Σ exp(Lₙ) and O = Σ exp(Lₙ - L) Oₙ, over the splits n.
//
// Tiling: a block takes 32 columns of one query, and each of its warps every eighth split.
#include "core/tile_plan.hpp"
#include "cuda/attention/key_splits.hpp"
#include "cuda/launch.cuh"
#include "cuda/tile/ptx.cuh"
#include "cuda/values.cuh"

namespace blksprs::cuda {
namespace {

constexpr int kWarps = kBlockThreads / kWarpSize;

template <class T>
__global__ void merge(const T* outs, const T* log_sum_exps, int splits, int width, Floats out,
                      const __grid_constant__ StridedLoop<1> out_rows, T* log_sum_exp) {
  const int64_t rows = gridDim.x;
  const int lane = tile::lane_index();
  const int col = blockIdx.y * kWarpSize + lane;
  const auto part_total = [&](int n) { return log_sum_exps[n * rows + blockIdx.x]; };
  T shift = -INFINITY;
  for (int n = lane; n < splits; n += kWarpSize) shift = Larger()(shift, part_total(n));
  shift = reduce_lanes(shift, Larger());
  if (shift == -INFINITY) shift = 0;
  T total = 0;
  for (int n = lane; n < splits; n += kWarpSize) total += ::exp(part_total(n) - shift);
  total = reduce_lanes(total, Plus());

  T sum = 0;
#pragma unroll 8
  for (int n = tile::warp_index(); n < splits; n += kWarps)
    sum +=
        ::exp(part_total(n) - shift) * outs[(n * rows + blockIdx.x) * width + min(col, width - 1)];
  __shared__ T sums[kWarps][kWarpSize];
  sums[tile::warp_index()][lane] = sum;
  __syncthreads();
  if (tile::warp_index() > 0 || col >= width) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += sums[warp][lane];
  out.set(out_rows.offsets(blockIdx.x)[0] + col, total == 0 ? 0 : sum / total);
  if (col == 0) log_sum_exp[blockIdx.x] = shift + ::log(total);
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

AttentionResults allocate_splits(const Context& context, const AttentionResults& whole,
                                 int64_t splits) {
  Shape shape = whole.out.shape();
  shape[0] *= splits;
  const DType dtype = whole.log_sum_exp.dtype();
  return {context.allocate(shape, dtype), context.allocate(leading(shape, 1), dtype)};
}

void merge_splits(const Context& context, const AttentionResults& parts,
                  const AttentionResults& whole) {
  const Shape& rows = whole.log_sum_exp.shape();
  const int64_t width = whole.out.size(3);
  with_float_type(parts.out.dtype(), [&]<class T>(T) {
    launch(context, merge<T>,
           {rows.numel(), kBlockThreads, 0, static_cast<unsigned>(ceil_div(width, kWarpSize))},
           context.use<T>(parts.out), context.use<T>(parts.log_sum_exp),
           parts.out.size(0) / rows[0], width, {context, whole.out},
           {rows, {leading(whole.out.strides(), 1)}}, context.use<T>(whole.log_sum_exp));
  });
}

}  // namespace blksprs::cuda
