// What the launchers in this folder pass to their kernels, and know of them.
#pragma once

#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/batch_offsets.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Looks blocks up, and remembers the last one.
class BlockFinder {
 public:
  __device__ int operator()(const LayoutView& layout, int batch, int block_row, int block_col) {
    if (batch != batch_ || block_row != row_ || block_col != col_) {
      position_ = layout.find(layout.row(batch_ = batch, row_ = block_row), col_ = block_col);
    }
    return position_;
  }

 private:
  int batch_ = -1;
  int row_ = 0;
  int col_ = 0;
  int position_ = -1;
};

struct Addresses {
  /// `name(batch, row, col)` for each position of the pack at p, or -1 where that is out of range.
  template <int kWidth, class Name>
  __device__ Pack<int64_t, kWidth> map(int64_t p, Name name) const {
    const auto block = from.block(p >> 2 * from.log_size);
    const int64_t own_row =
        (block.row << from.log_size) + ((p >> from.log_size) & (from.size() - 1));
    const int64_t own_col = (block.col << from.log_size) + (p & (from.size() - 1));
    const auto load_or = [&](const Values& index, int64_t absent) {
      return index ? index.load<int64_t, kWidth>(p) : Pack<int64_t, kWidth>::of(absent);
    };
    const auto batches = load_or(batch_index, 0);
    const auto rows = load_or(row_index, own_row);
    auto named = load_or(col_index, own_col);
    const int64_t first_batch = own_batch(block.batch);
    const auto below = [](int64_t index, int64_t extent) {
      return static_cast<uint64_t>(index) < static_cast<uint64_t>(extent);
    };
#pragma unroll
    for (int n = 0; n < kWidth; ++n) {
      const int64_t col = named[n] + (col_index ? 0 : n);
      const bool valid = own_row < from.rows && own_col + n < from.cols &&
                         below(batches[n], batch_extent) && below(rows[n], to.rows) &&
                         below(col, to.cols);
      named[n] = valid ? name(first_batch + batches[n] * batch_step, rows[n], col) : -1;
    }
    return named;
  }

  /// t(p) for the pack at p, or -1.
  template <int kWidth>
  __device__ Pack<int64_t, kWidth> locate(int64_t p) const {
    BlockFinder find;
    return map<kWidth>(p, [&](int64_t batch, int64_t row, int64_t col) -> int64_t {
      const int64_t position = find(to, batch, row >> to.log_size, col >> to.log_size);
      const int within = ((row & (to.size() - 1)) << to.log_size) + (col & (to.size() - 1));
      return position < 0 ? -1 : (position << 2 * to.log_size) + within;
    });
  }

  LayoutView from;
  LayoutView to;
  int64_t count;
  Values batch_index;
  Values row_index;
  Values col_index;
  BatchOffsets own_batch;
  int64_t batch_step;
  int64_t batch_extent;
};

/// Within rows, a table in shared memory has a slot for this many block columns.
constexpr int kMostBlockCols = 1024;
/// The entries of a row that a warp sums at once. A longer row takes several passes.
constexpr int kWindow = 1408;

}  // namespace blksprs::cuda
