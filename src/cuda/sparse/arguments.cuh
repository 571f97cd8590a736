// What the launchers in this folder pass to their kernels.
#pragma once

#include "cuda/sparse/layout_view.cuh"

namespace blksprs::cuda {

/// A layout with its columns counted in words.
struct WordLayout : LayoutView {
  static constexpr int kLogRowsPerThread = 2;

  __device__ int64_t offset(int64_t position, int i, int j) const {
    return (((position << log_size) + i) << log_width) + j;
  }

  int log_width;  ///< of a block
  int log_strip;  ///< of the rows that one thread takes
};

struct WordStrides {
  int64_t batch;
  int64_t row;
  int64_t col;
};

/// A block of threads transposes this much.
constexpr int kLogTransposedSide = 6;
constexpr int kTransposedElements = 1 << 2 * kLogTransposedSide;

/// BlockMasks; null without a pattern.
struct Visibility {
  const int64_t* indices = nullptr;
  const uint64_t* masks = nullptr;
};

}  // namespace blksprs::cuda
