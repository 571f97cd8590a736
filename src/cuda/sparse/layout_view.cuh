#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// A layout, or its transpose, as kernels read it. The layout owns the tables.
struct LayoutView {
  LayoutView() = default;
  LayoutView(const Context& context, const Layout& layout, bool transposed = false);

  constexpr int size() const { return 1 << log_size; }

  struct Place {
    int64_t batch;
    int64_t row;
    int64_t col;
  };
  /// Of entry `n` of the list of blocks.
  __device__ Place block(int64_t n) const { return {batches[n], block_rows[n], block_cols[n]}; }

  /// The entries of the list that a block row has.
  struct Entries {
    int begin;
    int end;
  };
  __device__ Entries row(int64_t batch, int64_t block_row) const {
    const int64_t* offset = offsets + batch * rows_per_batch + block_row;
    return {static_cast<int>(offset[0]), static_cast<int>(offset[1])};
  }

  /// The entry with that block column, or -1.
  __device__ int find(Entries entries, int block_col) const {
    while (entries.begin < entries.end) {
      const int middle = entries.begin + (entries.end - entries.begin) / 2;
      const int found = block_cols[middle];
      if (found == block_col) return middle;
      if (found < block_col) {
        entries.begin = middle + 1;
      } else {
        entries.end = middle;
      }
    }
    return -1;
  }

  /// The entries from that block column on.
  __device__ Entries from_col(Entries entries, int block_col) const {
    for (int end = entries.end; entries.begin < end;) {
      const int middle = entries.begin + (end - entries.begin) / 2;
      if (block_cols[middle] < block_col) {
        entries.begin = middle + 1;
      } else {
        end = middle;
      }
    }
    return entries;
  }

  /// Of an element among the values of a layout that is not transposed, or -1.
  __device__ int64_t offset_of(int64_t batch, int i, int j) const {
    const Entries entries = row(batch, i >> log_size);
    if (entries.begin == entries.end) return -1;
    // In a band the columns have no gaps, which saves the search.
    const int col = j >> log_size;
    int64_t entry = entries.begin +
                    min(max(col - block_cols[entries.begin], 0), entries.end - entries.begin - 1);
    if (block_cols[entry] != col) entry = find(entries, col);
    const int within = (i & (size() - 1)) << log_size | (j & (size() - 1));
    return entry < 0 ? -1 : (entry << 2 * log_size) + within;
  }

  const int64_t* offsets = nullptr;
  const int32_t* batches = nullptr;
  const int32_t* block_rows = nullptr;
  const int32_t* block_cols = nullptr;
  const int32_t* positions = nullptr;
  int64_t rows_per_batch = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  int log_size = 0;
};

}  // namespace blksprs::cuda
