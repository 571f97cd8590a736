// A sparse product c = a bᵀ as its kernels see it: a square tile of c for each block of threads,
// and the parts of a and b that contribute to it. Dense and sparse operands differ only here.
#pragma once

#include "core/kernels/sparse/matmul.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/sparse/layout_view.cuh"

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
  ProductMatrices(const Context& context, const Tensor& data, const Layout& blocks, bool transposed)
      : memory(context.use(data)),
        is_sparse(blocks.defined()),
        layout(is_sparse ? LayoutView(context, blocks, transposed) : LayoutView()),
        first_stride(data.strides()[0]),
        row_stride(data.strides()[transposed ? 2 : 1]),
        col_stride(data.strides()[transposed ? 1 : 2]),
        rows(static_cast<int>(data.size(1))),
        cols(static_cast<int>(data.size(2))) {}

  /// From (row, col) of a dense matrix, or of a stored block.
  __device__ Part part(int64_t matrix, int row, int col) const {
    return {matrix * first_stride + row * row_stride + col * col_stride, rows - row, cols - col};
  }

  void* memory;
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
  Part part;
};

struct ProductView {
  /// `out` has the result's values, or is dense.
  ProductView(const Context& context, const SparseProduct& product, const Tensor& out)
      : a(context, product.a.data, product.a.layout, product.a.transposed),
        b(context, product.b.data, product.b.layout, product.b.transposed),
        c(context, out, product.out, false),
        a_batch(product.a.batch),
        b_batch(product.b.batch),
        log_size(log2_of(product.block_size)),
        rows(static_cast<int>(product.rows)),
        cols(static_cast<int>(product.cols)),
        block_rows(ceil_div(rows, product.block_size)),
        block_cols(ceil_div(cols, product.block_size)),
        block_depth(ceil_div(product.depth, product.block_size)),
        block_count(c.is_sparse ? out.size(0) : product.batch_count * block_rows * block_cols) {}

  int64_t tile_count(int side) const { return (block_count << 2 * log_size) / side / side; }

  /// Tile number `index`, of `side` elements.
  __device__ ResultTile tile(int64_t index, int side) const {
    const int across = (1 << log_size) / side;
    const int64_t n = index / (across * across);
    const int i = index / across % across * side;
    const int j = index % across * side;
    if (c.is_sparse) {
      const Block block = c.layout.block(n);
      return {static_cast<int>(block.batch), static_cast<int>(block.row << log_size) + i,
              static_cast<int>(block.col << log_size) + j, c.part(n, i, j)};
    }
    // Neighbouring tiles share the dense factor's rows, so that those leave memory only once.
    const int batch = n / block_rows / block_cols;
    const int top = ((a.is_sparse ? n : n / block_cols) % block_rows << log_size) + i;
    const int left = ((a.is_sparse ? n / block_rows : n) % block_cols << log_size) + j;
    return {batch, top, left, c.part(batch, top, left)};
  }

  ProductMatrices a;
  ProductMatrices b;
  ProductMatrices c;
  BatchMap a_batch;
  BatchMap b_batch;
  int log_size;
  int rows;
  int cols;
  int block_rows;
  int block_cols;
  int block_depth;
  int64_t block_count;
};

/// Walks the depth of one tile, stopping only in the blocks that both factors have.
/// If `kByWarps`, all lanes of a warp have the same tile, and search together.
template <bool kByWarps = true>
class DepthWalk {
 public:
  __device__ DepthWalk(const ProductView& product, const ResultTile& tile)
      : product_(product),
        a_(product, product.a, product.a_batch(static_cast<uint32_t>(tile.batch)), tile.top),
        b_(product, product.b, product.b_batch(static_cast<uint32_t>(tile.batch)), tile.left) {}

  /// The next `step` of the depth, which divides the block size. False at the end.
  __device__ bool next(int step, Part& a, Part& b) {
    if (within_ == 0 && !meet()) return false;
    a = a_.part(product_.a, product_.log_size, within_);
    b = b_.part(product_.b, product_.log_size, within_);
    within_ = (within_ + step) & ((1 << product_.log_size) - 1);
    if (within_ == 0) {
      ++a_.at;
      ++b_.at;
    }
    return true;
  }

 private:
  /// A factor's block row. `at` is an entry of its list of blocks or, if it is dense, a depth.
  struct Cursor {
    __device__ Cursor(const ProductView& product, const ProductMatrices& factor, int batch_index,
                      int first_row)
        : batch(batch_index), row(first_row), at(0), end(product.block_depth) {
      if (!factor.is_sparse) return;
      const auto entries = factor.layout.row(batch, row >> product.log_size);
      at = entries.begin;
      end = entries.end;
      row &= factor.layout.size() - 1;
    }

    __device__ int depth(const ProductMatrices& factor) const {
      return factor.is_sparse ? factor.layout.block_cols[at] : at;
    }
    __device__ void skip_towards(const ProductMatrices& factor, int depth) {
      at = factor.is_sparse ? at + 1 : depth;
    }
    __device__ Part part(const ProductMatrices& factor, int log_size, int within) const {
      return factor.is_sparse ? factor.part(factor.layout.positions[at], row, within)
                              : factor.part(batch, row, (at << log_size) + within);
    }

    int batch;
    int row;
    int at;
    int end;
  };

  /// Each lane looks for one of a's next 32 blocks among b's.
  __device__ bool meet_by_search() {
    while (matches_ == 0) {
      searched_ = a_.at = searched_ < 0 ? a_.at : searched_ + kWarpSize;
      if (a_.at >= a_.end) return false;
      const int own = a_.at + threadIdx.x % kWarpSize;
      const LayoutView& b = product_.b.layout;
      found_ = own < a_.end ? b.find({b_.at, b_.end}, product_.a.layout.block_cols[own]) : -1;
      matches_ = __ballot_sync(kAllLanes, found_ >= 0);
    }
    const int lane = __ffs(matches_) - 1;
    matches_ &= matches_ - 1;
    a_.at = searched_ + lane;
    b_.at = __shfl_sync(kAllLanes, found_, lane);
    return true;
  }

  __device__ bool meet() {
    if (kByWarps && product_.a.is_sparse && product_.b.is_sparse) return meet_by_search();
    while (a_.at < a_.end && b_.at < b_.end) {
      const int of_a = a_.depth(product_.a);
      const int of_b = b_.depth(product_.b);
      if (of_a == of_b) return true;
      of_a < of_b ? a_.skip_towards(product_.a, of_b) : b_.skip_towards(product_.b, of_a);
    }
    return false;
  }

  const ProductView& product_;
  Cursor a_;
  Cursor b_;
  int within_ = 0;
  int searched_ = -1;  // the entry of a that lane 0 looked for
  int found_ = 0;
  uint32_t matches_ = 0;
};

}  // namespace blksprs::cuda
