// What the launchers of the kernels for sm_90 pass.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/gradients/query_vectors.cuh"
#include "cuda/attention/gradients/summed_gradient.cuh"
#include "cuda/attention/hopper/tasks.cuh"

namespace blksprs::cuda {

template <class T = void>
struct WgmmaForward {
  TensorMap q;
  TensorMap k;
  TensorMap v;
  TensorMap out;
  TaskSource tasks;
  /// With splits, its results are theirs, one after the other along the batch axis.
  AttentionArguments<T> attention;
  int batch_size;
};

template <class T = void>
struct WgmmaBackward {
  TensorMap q;
  TensorMap k;
  TensorMap v;
  TensorMap dout;
  TaskSource tasks;
  /// The second of two passes has only their `work`.
  QueryChores<T> chores;
  SummedGradient<T> dk;
  SummedGradient<T> dv;
};

template <class T = void>
struct WgmmaQueryGradients {
  TensorMap q;
  TensorMap dout;
  TensorMap out;
  TensorMap k;
  TensorMap v;
  TaskSource tasks;
  VectorWriter vectors;
  MatrixStack<T> out_rows;
  SummedGradient<T> dq;
};

constexpr TileShape kSweptTile{16, 16};
/// The rows in a stage of a sweep: the most for four stages.
constexpr int swept_rows(int size) { return size == 64 ? 208 : 96; }

template <class PassArguments>
struct Sweep {
  /// Calls `f(head, part)` for the block's tasks: a part is a long row, or a row for each warp.
  template <class F>
  __device__ void for_each_task(F f) const {
    for (uint32_t task = blockIdx.x; task < schedule.heads() * parts; task += gridDim.x)
      f(schedule.head(task / parts), task % parts);
  }

  TensorMap scored;
  TensorMap other;
  Schedule schedule;
  PassArguments pass;
  uint32_t heads;      ///< of the swept matrices
  uint32_t group;      ///< how many of q's share each of those
  uint32_t long_rows;  ///< of a head, and its first parts
  uint32_t parts;
  int length;
};

template <class T = void>
struct SweptQueryGradients {
  MatrixStack<T> q;
  MatrixStack<T> dout;
  MatrixStack<T> out;
  MatrixStack<T> dq;
  VectorWriter vectors;
};

template <class T = void>
struct SweptKeyGradients {
  MatrixStack<T> k;
  MatrixStack<T> v;
  SummedGradient<T> dk;
  SummedGradient<T> dv;
  QueryVectors vectors;
  uint32_t group;
};

}  // namespace blksprs::cuda
