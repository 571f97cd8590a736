// O = softmax(S) V for any type and head size, with the online softmax of ampere/forward.cuh. Its
// products are those of wide_products.cuh, and everything else is in the compute type.
//
// Tiling: a block owns 64 queries of one head, and each warp 16 of those, whose results stay in its
// registers. It visits their tiles of 64 keys: all, or one split.
#pragma once

#include "cuda/attention/exact_rows.cuh"
#include "cuda/attention/streamed/exact_scores.cuh"
#include "cuda/attention/streamed/panel_stream.cuh"

namespace blksprs::cuda {

/// No head is wider than `kLargest`.
template <class T, int kLargestSize, int kValueWidth, class Score, Digits kDigits>
struct Config : StreamedTiling<T, Score, kDigits, kStreamedRows> {
  static constexpr int kLargest = kLargestSize;
  static constexpr int kValueSize = kValueWidth;
  using Sums = Accumulator<16, kValueSize, ComputeType<T>>;
};

/// Turns scores into weights, and carries the sums over to the new largest score.
template <class Scalar, class Scores, class Sums>
__device__ void absorb(RunningTotal<Scalar> (&rows)[2], Scores& scores, Sums& sums) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    Scalar largest = rows[r].largest;
#pragma unroll
    for (const Scalar score : scores.values[r]) largest = ::fmax(largest, score);
    largest = reduce_lanes<4>(largest, [](Scalar a, Scalar b) { return ::fmax(a, b); });
    const Scalar shift = largest == -INFINITY ? 0 : largest;
    const Scalar decay = exp_of(rows[r].largest - shift);
    Scalar total = 0;
#pragma unroll
    for (Scalar& score : scores.values[r]) total += score = exp_of(score - shift);
    rows[r] = {largest, rows[r].total * decay + total};
#pragma unroll
    for (Scalar& sum : sums.values[r]) sum *= decay;
  }
}

/// Divides the sums by their totals, and writes the log-sum-exps. A row that cannot be trusted
/// becomes NaN.
template <class C>
__device__ void finish(const StreamedForward<typename C::T>& args, const typename C::Score& score,
                       uint32_t head, uint32_t target, int first_query,
                       RunningTotal<typename C::Scalar> (&rows)[2], typename C::Sums& sums) {
  using Scalar = typename C::Scalar;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    RunningTotal<Scalar> row{rows[r].largest, reduce_lanes<4>(rows[r].total, Plus())};
    if constexpr (!C::Score::kTraits.softmax) row = {0, 1};
    Scalar factor = score.kept_scale.template as<Scalar>();
    if (args.sinks != nullptr) factor *= row.add(args.sinks[head]).decay;
    const Scalar log_sum_exp = row.largest + ::log(row.total);
    factor = !args.trusts(log_sum_exp) ? NAN : row.total == 0 ? 0 : factor / row.total;
#pragma unroll
    for (Scalar& sum : sums.values[r]) sum *= factor;
    const int query = first_query + sums.row(r);
    if (sums.first_col() == 0 && query < args.in.q.rows())
      args.log_sum_exp[args.index(target, query)] = log_sum_exp;
  }
}

/// A bit for each of a warp's rows that is not finite.
template <class Sums>
__device__ uint32_t spoiled_rows(const Sums& sums) {
  uint32_t rows = 0;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    auto total = sums.values[r][0];
#pragma unroll
    for (const auto sum : sums.values[r]) total += sum;
    rows |= uint32_t{!::isfinite(total)} << sums.row(r);
  }
  return __reduce_or_sync(kAllLanes, rows);
}

template <class C>
__global__ void __launch_bounds__(C::kThreads, kStreamedBlocks)
    attention_forward_streamed(const __grid_constant__ StreamedForward<typename C::T> args,
                               const __grid_constant__ typename C::Score score) {
  using T = typename C::T;
  using Scalar = typename C::Scalar;
  constexpr bool kSoftmax = C::Score::kTraits.softmax;
  await_last_kernel();
  const Task task = uniform(args.schedule.task(blockIdx.x));
  const int first_query = task.row * kStreamedRows + 16 * warp_index();
  const GlobalMatrix<T> q = args.in.q[task.head].from(task.row * kStreamedRows);
  const GlobalMatrix<T> k = args.in.keys_of(task.head);
  const GlobalMatrix<T> v = args.in.values_of(task.head);
  const int depth_steps = steps_for_depth(q.cols);
  const auto describe = [&](int key, int n) {
    return n < depth_steps ? PanelPair<T>::of_depth(q, k.from(key), n)
                           : PanelPair<T>::of_width(v.from(key), C::kCols, n - depth_steps);
  };
  PanelStream<C, decltype(describe)> stream(task, depth_steps + steps_for_width(C::kValueSize),
                                            first_query >= args.in.q.rows(), describe);

  typename C::Sums out;
  RunningTotal<Scalar> rows[2];
  for (int step = 0; step < task.tile_count; ++step) {
    const ExactScores<C, PlanRows::queries> pairs(score, args.schedule, task, task.tile(step));
    typename C::Scores scored(Unset{});
    pairs.for_each(stream.products(q.cols), [&](auto pair, const auto& own) {
      scored.values[pair.r][pair.c] = pair.is_visible ? own.value : kSoftmax ? -INFINITY : 0;
    });
    typename C::Scores weights = scored;
    if constexpr (kSoftmax) absorb(rows, weights, out);
    weights.for_each([&](Scalar& x, int r, int c) { x = pairs.kept.unscaled(x, r, c); });
    stream.add(out, weights);
  }

  const uint32_t target = task.split * args.schedule.heads() + task.head;
  finish<C>(args, score, task.head, target, first_query, rows, out);
  write_fragments(args.out[target].from(first_query), out);
  __syncwarp();
#pragma unroll 1
  for (uint32_t spoiled = spoiled_rows(out); spoiled != 0; spoiled &= spoiled - 1) {
    const int query = first_query + __ffs(spoiled) - 1;
    if (query >= args.in.q.rows()) return;
    ExactRows<T, C::kLargest, typename C::Score>(args, score, task.head)
        .write_result(query, target, VisiblePairs{args.schedule, C::kShape}.along_row(task, query));
  }
}

}  // namespace blksprs::cuda
