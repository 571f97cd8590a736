// What the launchers of the streamed kernels pass, and know of their tiles.
#pragma once

#include "cuda/attention/arguments.cuh"
#include "cuda/attention/gradients/summed_gradient.cuh"

namespace blksprs::cuda {

constexpr int kStreamedRows = 64;
/// That a multiprocessor has the registers for.
constexpr int kStreamedBlocks = 2;

template <class T = void>
struct StreamedForward : AttentionArguments<T> {
  Schedule schedule;
};

template <class T = void>
struct StreamedBackward : AttentionArguments<T> {
  Schedule schedule;
  GradientArguments<T> grads;
  SummedGradient<T> dq;
  SummedGradient<T> dk;
  SummedGradient<T> dv;
  uint32_t* needs_redo;
};

}  // namespace blksprs::cuda
