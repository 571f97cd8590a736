// What the norms' kernels take. The maths is in normalization.cpp.
#pragma once

#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Of one row.
template <class T>
struct NormStatistics {
  static constexpr int kCount = 3;

  /// From the kept values, which may be normalised already.
  __device__ T normalize(T kept) const { return (kept - shift) * scale; }

  T shift;
  T scale;
  T inverse_deviation;
};

/// Whether the mean's rounding error could pass for the row's spread, and turn a constant row into
/// ±1. Such a mean is corrected by the mean of what it leaves.
template <class T>
__device__ bool is_far_from_zero(T mean, T variance) {
  return 256 * variance < mean * mean;
}

template <class T, int kWidth>
__device__ Pack<T, kWidth> load_or(const Floats& vector, int64_t col, T absent) {
  return vector ? vector.load<T, kWidth>(col) : Pack<T, kWidth>::of(absent);
}

/// A thread holds this many values, and a block has at most this many threads.
constexpr int kHeldPerThread = 16;
constexpr int kMostNormThreads = 512;

struct RowShape {
  /// This thread's row; past the end for the spare warps of the last block.
  __device__ int64_t row() const { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

  int64_t rows;
  int64_t width;
};

/// S is the stream's element type, and Y the result's.
template <class S = void, class Y = void>
struct NormCall {
  const S* x;
  const Y* addend;
  Floats weight;
  Floats bias;
  float eps;
  bool centred;
  S* sum;
  Y* y;
  Y* normalized;
  NormStatistics<float>* statistics;
};

template <class S = void, class Y = void>
struct NormGradientCall {
  const Y* kept;
  const NormStatistics<float>* statistics;
  Floats weight;
  bool centred;
  const Y* dy;
  const S* dsum;
  S* dx;
  Y* rounded;
  /// A row for each block.
  float* dweights;
  float* dbiases;
};

}  // namespace blksprs::cuda
