// Attention in f32 and f64, one visible pair at a time. With s a pair's score, c the slope of its
// cap, D its dropout factor, and L the log-sum-exp of a query's scores:
//   p = exp(s - L)           O = sum of p D v, with an online softmax      δ = dO·O - dL
//   ds = p (D dO·v - δ)      dq += scale c ds k      dk += scale c ds q      dv += p D dO
//
// Tiling: a warp takes one query, or one key for dk and dv, and its lanes hold every 32nd column.
// It walks the set bits of its row in the plan's 8×64 tiles: all, or in decoding one split.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

constexpr int kTileRows = PairwiseArguments<float>::kShape.rows;
constexpr int kTileCols = PairwiseArguments<float>::kShape.cols;

/// A row of a head's matrix, spread over a warp.
template <class T>
class WarpVector {
 public:
  WarpVector() = default;
  __device__ WarpVector(const tile::GlobalMatrix<T>& matrix, int row) {
    for_each_col(matrix, [&](int n, int col) { parts_[n] = *matrix.at(row, col); });
  }

  __device__ void store(const tile::GlobalMatrix<T>& matrix, int row) const {
    for_each_col(matrix, [&](int n, int col) { *matrix.at(row, col) = parts_[n]; });
  }

  __device__ T dot(const WarpVector& other) const {
    T total = 0;
    for (int n = 0; n < kParts; ++n) total += parts_[n] * other.parts_[n];
    return reduce_lanes(total, Plus());
  }

  __device__ void scale(T factor) {
    for (T& part : parts_) part *= factor;
  }

  __device__ void add(T factor, const WarpVector& other) {
    for (int n = 0; n < kParts; ++n) parts_[n] += factor * other.parts_[n];
  }

 private:
  static constexpr int kParts = kLargestHeadSize / kWarpSize;

  template <class F>
  __device__ static void for_each_col(const tile::GlobalMatrix<T>& matrix, F f) {
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      const int col = n * kWarpSize + tile::lane_index();
      if (col < matrix.cols) f(n, col);
    }
  }

  T parts_[kParts] = {};
};

template <bool kHasTerms, class T>
__device__ auto score_of(const TermsView<T>& terms, T product, uint32_t head, int query, int key) {
  using Score = typename TermsView<T>::Score;
  return kHasTerms ? terms.score(product, head, query, key) : Score{product * terms.scale};
}

__device__ int own_row(const Task& task) { return task.row * kTileRows + tile::warp_index(); }

/// Calls `visit(column)` for each visible pair in this warp's row.
template <class Visit>
__device__ void for_each_visible(const Schedule& schedule, const Task& task, Visit visit) {
  for (int step = 0; step < task.tile_count; ++step) {
    const PlannedTile tile = task.tile(step);
    uint64_t bits = tile.mask == PlannedTile::kFull
                        ? ~0ULL
                        : schedule.mask_word(tile, {kTileRows, kTileCols}, tile::warp_index());
    for (; bits != 0; bits &= bits - 1) visit(tile.col * kTileCols + __ffsll(bits) - 1);
  }
}

template <class T, bool kHasTerms>
__global__ void attention_forward_pairwise(const __grid_constant__ PairwiseArguments<T> args,
                                           const __grid_constant__ Schedule schedule,
                                           uint32_t all_heads) {
  const Task task = schedule.task(blockIdx.x).part(blockIdx.y, gridDim.y);
  const int query = own_row(task);
  if (query >= args.in.q.rows()) return;
  const WarpVector<T> q(args.in.q[task.head], query);
  const auto k = args.in.keys_of(task.head);
  const auto v = args.in.values_of(task.head);
  WarpVector<T> out;
  T largest = -INFINITY;
  T total = 0;
  for_each_visible(schedule, task, [&](int key) {
    const T score = score_of<kHasTerms>(args.terms, q.dot({k, key}), task.head, query, key).value;
    if (score == -INFINITY) return;
    if (score > largest) {
      const T decay = ::exp(largest - score);
      out.scale(decay);
      total *= decay;
      largest = score;
    }
    const T weight = ::exp(score - largest);
    total += weight;
    out.add(weight * args.terms.dropout_factor(task.head, query, key), {v, key});
  });
  out.scale(total == 0 ? 0 : 1 / total);
  const uint32_t target = blockIdx.y * all_heads + task.head;
  out.store(args.out[target], query);
  if (tile::lane_index() == 0) args.log_sum_exp[args.index(target, query)] = largest + ::log(total);
}

/// One pair's p D, ds, and the gradient of its product.
template <class T, bool kHasTerms>
struct PairGradient {
  __device__ PairGradient(const PairwiseArguments<T>& args, uint32_t head, int query, int key,
                          T q_dot_k, T dout_dot_v, T delta) {
    const auto [score, cap_slope] = score_of<kHasTerms>(args.terms, q_dot_k, head, query, key);
    const T p = score == -INFINITY ? 0 : ::exp(score - args.log_sum_exp[args.index(head, query)]);
    const T factor = args.terms.dropout_factor(head, query, key);
    weight = p * factor;
    ds = p * (factor * dout_dot_v - delta);
    dproduct = args.terms.scale * cap_slope * ds;
  }

  T weight;
  T ds;
  T dproduct;
};

/// Also writes δ, and adds to the terms' gradients.
template <class T, bool kHasTerms>
__global__ void attention_query_gradients_pairwise(
    const __grid_constant__ PairwiseArguments<T> args, const __grid_constant__ Schedule schedule,
    MatrixStack<T> douts, const T* dlog_sum_exp, T* deltas, MatrixStack<T> dqs,
    const __grid_constant__ TermSums<T> sums, uint32_t first_head) {
  const Task task = schedule.task_from(first_head, blockIdx.x);
  const int query = own_row(task);
  if (query >= args.in.q.rows()) return;
  const WarpVector<T> q(args.in.q[task.head], query);
  const WarpVector<T> dout(douts[task.head], query);
  T delta = dout.dot({args.out[task.head], query});
  if (dlog_sum_exp != nullptr) delta -= dlog_sum_exp[args.index(task.head, query)];
  const auto keys = args.in.keys_of(task.head);
  const auto values = args.in.values_of(task.head);
  WarpVector<T> dq;
  for_each_visible(schedule, task, [&](int key) {
    const WarpVector<T> k(keys, key);
    const PairGradient<T, kHasTerms> pair(args, task.head, query, key, q.dot(k),
                                          dout.dot({values, key}), delta);
    dq.add(pair.dproduct, k);
    if (kHasTerms && tile::lane_index() == 0) sums.add(args.terms, pair.ds, task.head, query, key);
  });
  dq.store(dqs[task.head], query);
  if (tile::lane_index() == 0) deltas[args.index(task.head, query)] = delta;
}

template <class T, bool kHasTerms>
__global__ void attention_key_gradients_pairwise(const __grid_constant__ PairwiseArguments<T> args,
                                                 const __grid_constant__ Schedule schedule,
                                                 MatrixStack<T> douts, const T* deltas,
                                                 MatrixStack<T> dks, MatrixStack<T> dvs) {
  const Task task = schedule.task(blockIdx.x);
  const int key = own_row(task);
  if (key >= args.in.k.rows()) return;
  const WarpVector<T> k(args.in.keys_of(task.head), key);
  const WarpVector<T> v(args.in.values_of(task.head), key);
  const auto queries = args.in.q[task.head];
  const auto incoming = douts[task.head];
  WarpVector<T> dk;
  WarpVector<T> dv;
  for_each_visible(schedule, task, [&](int query) {
    const WarpVector<T> q(queries, query);
    const WarpVector<T> dout(incoming, query);
    const PairGradient<T, kHasTerms> pair(args, task.head, query, key, q.dot(k), dout.dot(v),
                                          deltas[args.index(task.head, query)]);
    dk.add(pair.dproduct, q);
    dv.add(pair.weight, dout);
  });
  dk.store(dks[task.head], key);
  dv.store(dvs[task.head], key);
}

}  // namespace blksprs::cuda
