// A sparse product c = a bᵀ as its kernels see it: a square tile of c for each block of threads,
// and the parts of a and b that contribute to it. Dense and sparse operands differ only here.
#pragma once

#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/batch_offsets.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

/// Where some rows of a matrix start, and how far it goes on from there.
struct Part {
  int64_t offset;
  int rows;
  int cols;
};

/// A stack of matrices: a factor [outer, depth], or the result.
struct ProductMatrices {
  /// `data` is dense, or values on `layout`.
  ProductMatrices(const Context& context, const Tensor& data, const Layout& blocks,
                  bool transposed);

  /// From (row, col) of a dense matrix, or of a stored block.
  __device__ Part part(int64_t matrix, int row, int col) const {
    return {matrix * first_stride + row * row_stride + col * col_stride, rows - row, cols - col};
  }

  Floats values;
  bool is_sparse;
  LayoutView layout;
  int64_t first_stride;
  int64_t row_stride;
  int64_t col_stride;
  int rows;
  int cols;
};

/// A tile of the result. Its corner counts elements of the whole matrix.
struct ResultTile {
  int batch;
  int top;
  int left;
  Part part{};
};

struct ProductView {
  /// `out` has the result's values, or is dense.
  ProductView(const Context& context, const SparseProduct& product, const Tensor& out);

  int64_t tile_count(int side) const { return (block_count << 2 * log_size) / side / side; }

  /// Tile number `index`, of `side` elements.
  __device__ ResultTile tile(int64_t index, int side) const {
    const int across = (1 << log_size) / side;
    const int64_t n = index / (across * across);
    const int i = index / across % across * side;
    const int j = index % across * side;
    if (c.is_sparse) {
      const auto block = c.layout.block(n);
      return {static_cast<int>(block.batch), static_cast<int>(block.row << log_size) + i,
              static_cast<int>(block.col << log_size) + j, c.part(n, i, j)};
    }
    // Neighbouring tiles share the dense factor's rows, so that those leave memory only once.
    const int batch = n / block_rows / block_cols;
    const int top = ((a.is_sparse ? n : n / block_cols) % block_rows << log_size) + i;
    const int left = ((a.is_sparse ? n / block_rows : n) % block_cols << log_size) + j;
    return {batch, top, left, c.part(batch, top, left)};
  }

  /// The element at that offset in a contiguous result.
  __device__ ResultTile element(int64_t offset) const {
    if (c.is_sparse) return tile(offset, 1);
    const int64_t line = offset / cols;
    return {static_cast<int>(line / rows),
            static_cast<int>(line % rows),
            static_cast<int>(offset % cols),
            {offset, 1, 1}};
  }

  ProductMatrices a;
  ProductMatrices b;
  ProductMatrices c;
  BatchOffsets a_batch;
  BatchOffsets b_batch;
  int log_size;
  int rows;
  int cols;
  int block_rows;
  int block_cols;
  int block_depth;
  int64_t block_count;
};

}  // namespace blksprs::cuda
