#pragma once

#include "cuda/sparse/matmul/product.cuh"
#include "cuda/tile/threads.cuh"

namespace blksprs::cuda {

/// Walks the depth of one tile, stopping only in the blocks that both factors have.
/// If `kByWarps`, all lanes of a warp have the same tile, and search together.
template <bool kByWarps = true>
class DepthWalk {
 public:
  __device__ DepthWalk(const ProductView& product, const ResultTile& tile)
      : product_(product),
        a_(product, product.a, product.a_batch(tile.batch), tile.top),
        b_(product, product.b, product.b_batch(tile.batch), tile.left) {}

  /// Before the first step: it takes only these entries of the one sparse factor.
  __device__ void keep_to(LayoutView::Entries entries) {
    if (product_.a.is_sparse) {
      a_.at = entries.begin;
      a_.end = entries.end;
    } else {
      b_.at = entries.begin;
      b_.end = entries.end;
    }
  }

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

/// One element of the result, by one thread.
template <class T>
__device__ T product_at(const ProductView& product, const ResultTile& element) {
  const int size = 1 << product.log_size;
  DepthWalk<false> walk(product, element);
  T sum = 0;
  for (Part of_a, of_b;
       sum == sum && walk.next(size, of_a, of_b) && of_a.rows > 0 && of_b.rows > 0;) {
    for (int k = 0; k < min(size, min(of_a.cols, of_b.cols)); ++k) {
      sum += product.a.values.get<T>(of_a.offset + k * product.a.col_stride) *
             product.b.values.get<T>(of_b.offset + k * product.b.col_stride);
    }
  }
  return sum;
}

}  // namespace blksprs::cuda
