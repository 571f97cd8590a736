// Kernels in which a warp takes one row of a sparse tensor, across all its stored blocks.
#pragma once

#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/threads.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

__device__ inline int64_t warp_row_index() { return item_index() / kWarpSize; }

/// A row's stored entries, numbered from the left.
struct StoredRow {
  /// `index` is below `padded_row_count`.
  __device__ StoredRow(const LayoutView& layout, int64_t index)
      : log_size(layout.log_size),
        within(index & (layout.size() - 1)),
        blocks(layout.row(0, index >> log_size)) {
    const auto block_row = static_cast<uint32_t>(index >> log_size);
    const auto rows_per_batch = static_cast<uint32_t>(layout.rows_per_batch);
    batch = block_row / rows_per_batch;
    row = (int64_t{block_row % rows_per_batch} << log_size) + within;
    first_offset = ((int64_t{blocks.begin} << log_size) + within) << log_size;
    stored = int64_t{blocks.end - blocks.begin} << log_size;
    if (stored == 0 || row >= layout.rows) return;
    real =
        stored - max(((layout.block_cols[blocks.end - 1] + int64_t{1}) << log_size) - layout.cols,
                     int64_t{0});
  }

  __device__ int block_of(int64_t entry) const { return blocks.begin + (entry >> log_size); }
  __device__ int col_in_block(int64_t entry) const { return entry & ((1 << log_size) - 1); }
  /// Among the values. A 32-bit `Entry` is faster, and serves up to 2^23 entries.
  template <class Entry>
  __device__ int64_t offset(Entry entry) const {
    return first_offset + ((entry >> log_size << 2 * log_size) + col_in_block(entry));
  }

  /// The pack of `values` that starts at `entry`.
  template <int kWidth, class T, class Entry>
  __device__ auto& pack(T* values, Entry entry) const {
    using Plain = Pack<std::remove_const_t<T>, kWidth>;
    return *reinterpret_cast<std::conditional_t<std::is_const_v<T>, const Plain, Plain>*>(
        values + offset(entry));
  }

  /// The first entry of this lane's pack number `n`.
  template <int kWidth>
  __device__ static int pack_start(int n) {
    return (n * kWarpSize + threadIdx.x % kWarpSize) * kWidth;
  }

  /// Calls `body(first entry)` for this lane's packs, from its pack number `first` on.
  template <int kWidth, class Body>
  __device__ void for_each_pack(Body body, int first = 0) const {
#pragma unroll 4
    for (int64_t entry = pack_start<kWidth>(first); entry < stored; entry += kWarpSize * kWidth)
      body(entry);
  }

  int log_size;
  int within;  ///< its row in the blocks
  LayoutView::Entries blocks;
  int64_t batch;
  int64_t row;
  int64_t first_offset;
  int64_t stored;
  int64_t real = 0;  ///< the entries before the padding
};

}  // namespace blksprs::cuda
