// Forms of IndexingKernels' functions for other kernel families.
#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs::cuda {

/// An element that may take more terms than this is summed in f64: f32 would drift, and then stall.
constexpr int64_t kMostTermsInF32 = 1 << 16;

/// An index out of range that equals `ignored` gathers zero, in silence.
Tensor gather(const char* op, const Tensor& x, const Tensor& index, int64_t ignored = 0);

/// Where no element takes more than `most_terms`.
Tensor scatter_add(const char* op, const Tensor& values, const Tensor& index, int64_t extent,
                   int64_t most_terms, const Tensor& base = {});

}  // namespace blksprs::cuda
