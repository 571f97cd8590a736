// What the launchers in this folder pass to their kernels.
#pragma once

#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/divisor.cuh"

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

/// For 32 places of a block row: which have a block, and the position of the first of those.
struct alignas(8) RankedBits {
  uint32_t bits;
  int32_t first;
};

/// Blocks of up to four rows, between their values and a dense tensor. All is counted in words.
struct TinyBlocks {
  static constexpr int kMostSize = 4;
  /// What a thread has in flight.
  static constexpr int columns_for(int word_bytes, int size) {
    return std::min(64 / (word_bytes * size), 16);
  }

  const RankedBits* ranks;
  int ranks_in_row;
  int log_width;
  int64_t warps;
  Divisor warps_in_row;
  Divisor rows_per_batch;
  int64_t rows;
  int64_t cols;
  int64_t batch_stride;
  int64_t row_stride;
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
