// L = log Σ exp(Lₙ) and O = Σ exp(Lₙ - L) Oₙ, over the splits n and the sink, whose O is 0. Without
// a softmax, O = Σ Oₙ. A split whose Oₙ is not finite is done again by exact_rows.cuh, and so are
// all if L is too large to be trusted.
//
// Tiling: a block takes 32 columns of one query, and up to 32 warps share out the splits.
#pragma once

#include "cuda/attention/exact_rows.cuh"
#include "cuda/tile/early_launch.cuh"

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

  __device__ void add(Share other) {
    move_to(Larger()(shift, other.shift));
    other.move_to(shift);
    total += other.total;
    sum += other.sum;
  }

  T shift = -INFINITY;
  T total = 0;
  T sum = 0;
};

/// This lane's column of the block's query, in the n-th split.
template <class T>
__device__ Share<ComputeType<T>> stored_share(const Splits<T>& splits, int64_t n) {
  const int64_t row = n * gridDim.x + blockIdx.x;
  const int col = min(blockIdx.y * kWarpSize + tile::lane_index(), splits.width - 1);
  using Scalar = ComputeType<T>;
  const int64_t index = row * splits.width + col;
  return {splits.log_sum_exps[row], 1,
          splits.are_rounded ? convert<Scalar>(static_cast<const T*>(splits.outs)[index])
                             : static_cast<const Scalar*>(splits.outs)[index]};
}

/// The same over this warp's splits, with all or only the spoiled ones done again. Inlined, it
/// would take registers from the usual case.
template <int kSize, class T, class Score>
__device__ __noinline__ Share<ComputeType<T>> redone_share(const AttentionArguments<T>& args,
                                                           const Score& score,
                                                           const Splits<T>& splits, bool all) {
  const uint32_t head = blockIdx.x / args.in.q.rows();
  const int query = blockIdx.x % args.in.q.rows();
  const VisiblePairs pairs{splits.schedule, splits.shape};
  const Task task = pairs.task_of(head, query);
  Share<ComputeType<T>> own;
  for (int n = tile::warp_index(); n < splits.count; n += blockDim.x / kWarpSize) {
    auto part = stored_share(splits, n);
    if (all || __any_sync(kAllLanes, !::isfinite(part.sum))) {
      const auto exact = ExactRows<T, kSize, Score>(args, score, head)
                             .attend(query, pairs.along_row(task.part(n, splits.count), query),
                                     [&](int key) { return splits.pages.row_of(head, key); });
      part = {exact.largest, exact.total, exact.sums.part(blockIdx.y)};
    }
    own.add(part);
  }
  return own;
}

/// No head is wider than `kSize`.
template <class T, int kSize, class Score>
__global__ void __launch_bounds__(kMostWarps* kWarpSize)
    attention_merge_splits(const __grid_constant__ AttentionArguments<T> args,
                           const __grid_constant__ Splits<T> splits,
                           const __grid_constant__ Score score) {
  using Scalar = ComputeType<T>;
  const int lane = tile::lane_index();
  const int warp = tile::warp_index();
  const int warps = blockDim.x / kWarpSize;
  const int col = blockIdx.y * kWarpSize + lane;
  const int queries = args.in.q.rows();
  T* const target = args.out[blockIdx.x / queries].at(blockIdx.x % queries, col);
  await_last_kernel();

  __shared__ Scalar shifts[kMostWarps];
  __shared__ Scalar totals[kMostWarps];
  __shared__ Scalar sums[kMostWarps][kWarpSize];
  Share<Scalar> own;
  const auto move_to_largest_shift = [&] {
    if (warp == 0 && args.sinks != nullptr) own.add({args.sinks[blockIdx.x / queries], 1, 0});
    if (lane == 0) shifts[warp] = own.shift;
    __syncthreads();
    own.move_to(reduce_lanes(shifts[min(lane, warps - 1)], Larger()));
  };
#pragma unroll 4
  for (int n = warp; n < splits.count; n += warps) own.add(stored_share(splits, n));
  if (__any_sync(kAllLanes, !::isfinite(own.sum))) [[unlikely]]
    own = redone_share<kSize>(args, score, splits, false);
  move_to_largest_shift();
  if (!args.trusts(own.shift)) [[unlikely]] {
    own = redone_share<kSize>(args, score, splits, true);
    __syncthreads();  // every warp has read the shifts
    move_to_largest_shift();
  }
  if (lane == 0) totals[warp] = own.total;
  sums[warp][lane] = own.sum;
  __syncthreads();
  if (warp > 0 || col >= splits.width) return;
  for (int other = 1; other < warps; ++other)
    own = {own.shift, own.total + totals[other], own.sum + sums[other][lane]};
  if constexpr (!Score::kTraits.softmax) own.total = 1;
  *target = convert<T>(own.sum / (own.total == 0 ? 1 : own.total));
  if (col == 0) args.log_sum_exp[blockIdx.x] = own.shift + ::log(own.total);
}

}  // namespace blksprs::cuda
