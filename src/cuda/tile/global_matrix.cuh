// Matrices in global memory, and their direct way to registers and back.
#pragma once

#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda::tile {

/// A matrix in global memory whose columns are adjacent.
template <class T>
struct GlobalMatrix {
  T* data;
  int64_t row_stride;
  int rows;
  int cols;

  __device__ T* at(int row, int col) const { return data + row * row_stride + col; }
  /// The part from (row, col) on. It may be empty.
  __device__ GlobalMatrix from(int row, int col = 0) const {
    return {at(row, col), row_stride, rows - row, cols - col};
  }
};

/// Calls `f(pair, r, c)` on this lane's pairs in the top left 16 × kCols that lie inside the
/// matrix.
template <int kCols, class T, class F>
__device__ void for_each_pair(const GlobalMatrix<T>& matrix, F f) {
  using Layout = Accumulator<16, kCols>;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const GlobalMatrix<T> own = matrix.from(Layout::row(r), Layout::first_col());
#pragma unroll
    for (int c = 0; c < kCols / 8; ++c) {
      if (own.rows > 0 && 8 * c < own.cols) f(*reinterpret_cast<uint32_t*>(own.data + 8 * c), r, c);
    }
  }
}

/// A warp reads 16 rows, with zeros outside the matrix. Slower than through a shared tile.
template <int kCols, class T>
__device__ RegisterTile<T, 16, kCols> read_fragments(const GlobalMatrix<T>& source) {
  RegisterTile<T, 16, kCols> tile(Accumulator<16, kCols>{});
  for_each_pair<kCols>(source, [&](uint32_t pair, int r, int c) { tile.pair(r, c) = pair; });
  return tile;
}

/// A warp rounds 16 rows and writes them, likewise.
template <int kCols, class T>
__device__ void write_fragments(const GlobalMatrix<T>& target, const Accumulator<16, kCols>& sums) {
  const RegisterTile<T, 16, kCols> tile(sums);
  for_each_pair<kCols>(target, [&](uint32_t& pair, int r, int c) { pair = tile.pair(r, c); });
}

}  // namespace blksprs::cuda::tile
