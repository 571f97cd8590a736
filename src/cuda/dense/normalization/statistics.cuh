// What the two forms of the norms' kernels share. The maths is in norm.cu.
#pragma once

#include <optional>

#include "core/kernels/dense/normalization.hpp"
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

// One pass each, for contiguous tensors. They give nothing for a problem that they cannot take.
std::optional<NormResult> norm_in_registers(const Context& context, const NormProblem& problem);
std::optional<NormGradients> norm_in_registers(const Context& context,
                                               const NormGradientProblem& problem);

}  // namespace blksprs::cuda
