#pragma once

#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda::tile {

/// A SharedTile's stand-in for f32 and f64. The padding moves each row to other banks.
template <class T, int kRows, int kCols, int kPaddingBytes = 16>
class PaddedTile {
 public:
  using Element = T;
  static constexpr int kPitch = kCols * sizeof(T) + kPaddingBytes;
  static constexpr int kBytes = kRows * kPitch;

  template <bool kTransposed>
  struct View {
    __device__ T at(int row, int col) const {
      return shared_at<T>(
          PaddedTile(corner).address(kTransposed ? col : row, kTransposed ? row : col));
    }

    uint32_t corner;
  };

  __device__ explicit PaddedTile(uint32_t base) : base_(base) {}

  __device__ View<false> view(int row = 0, int col = 0) const { return {address(row, col)}; }
  __device__ View<true> transposed(int row = 0, int col = 0) const { return {address(row, col)}; }

  __device__ uint32_t address(int row, int col, int lane_row = 0, int lane_col = 0) const {
    return base_ + (row + lane_row) * kPitch + (col + lane_col) * int{sizeof(T)};
  }

  /// The block's threads start copying the top left of `source`. What lies outside it is zero.
  template <int kThreads>
  __device__ void load_async(const GlobalMatrix<T>& source) const {
    constexpr int kGrain = 16 / sizeof(T);
    constexpr int kRowsPerPass = kThreads / (kCols / kGrain);
    static_assert(kRows % kRowsPerPass == 0);
    const int own_row = threadIdx.x / (kCols / kGrain);
    const int own_col = threadIdx.x % (kCols / kGrain) * kGrain;
    const GlobalMatrix<T> own = source.from(own_row, own_col);
#pragma unroll
    for (int row = 0; row < kRows; row += kRowsPerPass)
      copy_async(address(row, 0, own_row, own_col), own.at(row, 0), row < own.rows && own.cols > 0);
  }

  __device__ void store(int first_row, Accumulator<16, kCols, T> rows) const {
    rows.for_each([&](T x, int r, int c) {
      shared_at<T>(address(first_row, rows.col_step(c), rows.row(r), rows.first_col())) = x;
    });
  }

 private:
  uint32_t base_;
};

}  // namespace blksprs::cuda::tile
