// Attention in f32 and f64, by the maths of exact_rows.cuh.
//
// Tiling: a warp takes one query, or one key for dk and dv. It walks the set bits of its row in the
// plan's 8×64 tiles: all, or in decoding one split.
#pragma once

#include "cuda/attention/exact_rows.cuh"

namespace blksprs::cuda {

template <class T, class Score>
using Rows = ExactRows<T, kLargestHeadSize, Score>;

__device__ int own_row(const Task& task) {
  return task.row * kPairwiseTile.rows + tile::warp_index();
}

__device__ auto own_pairs(const Schedule& schedule, const Task& task) {
  constexpr TileShape kShape = kPairwiseTile;
  return VisiblePairs{schedule, kShape}.along_row(task, own_row(task));
}

template <class T, class Score>
__global__ void attention_forward_pairwise(const __grid_constant__ AttentionArguments<T> args,
                                           const __grid_constant__ Schedule schedule,
                                           uint32_t all_heads,
                                           const __grid_constant__ Score score) {
  const Task task = schedule.task(blockIdx.x).part(blockIdx.y, gridDim.y);
  if (own_row(task) >= args.in.q.rows()) return;
  Rows<T, Score>(args, score, task.head)
      .write_result(own_row(task), blockIdx.y * all_heads + task.head, own_pairs(schedule, task));
}

/// Also takes the notes, and adds to the score's gradients.
template <class T, class Score>
__global__ void attention_query_gradients_pairwise(
    const __grid_constant__ AttentionArguments<T> args,
    const __grid_constant__ GradientArguments<T> grads, const __grid_constant__ Schedule schedule,
    const __grid_constant__ Score score) {
  const Task task = schedule.task(blockIdx.x);
  const int query = own_row(task);
  if (query >= args.in.q.rows()) return;
  const Rows<T, Score> rows(args, score, task.head);
  const auto pairs = own_pairs(schedule, task);
  rows.write_query_gradient(grads, query, rows.take_note(grads, query, pairs),
                            Score::kTraits.learns, pairs);
}

template <class T, class Score>
__global__ void attention_key_gradients_pairwise(const __grid_constant__ AttentionArguments<T> args,
                                                 const __grid_constant__ GradientArguments<T> grads,
                                                 const __grid_constant__ Schedule schedule,
                                                 const __grid_constant__ Score score) {
  const Task task = schedule.task(blockIdx.x);
  if (own_row(task) >= args.in.k.rows()) return;
  Rows<T, Score>(args, score, task.head)
      .write_key_gradients(grads, own_row(task), own_pairs(schedule, task));
}

}  // namespace blksprs::cuda
