// A long block row of a product's one sparse factor would keep a few blocks of threads busy long
// after the others. So it is cut wherever an entry's number is a multiple of `length`. A first
// launch sums what follows each cut. The second sums what precedes the first cut, and adds the
// others' sums in their order.
#pragma once

#include "cuda/sparse/matmul/product.cuh"

namespace blksprs::cuda {

struct RowCuts {
  using Entries = LayoutView::Entries;

  /// What one block of threads sums.
  struct Task {
    ResultTile tile;
    /// Of the sparse factor's list, if its row is cut. Otherwise there are none.
    Entries entries{};
    /// The sums that it adds to its own. Their slots are `tiles_per_row` apart.
    int64_t first_slot = 0;
    int slot_count = 0;
  };

  /// The tiles of the result that share a block row of the sparse factor.
  constexpr int64_t tiles_per_row() const { return int64_t{copies} * across * wides; }

  /// In the first launch, whose blocks are numbered as their slots are.
  __device__ Task after_cut(const ProductView& product, uint32_t slot, int side) const {
    const LayoutView& layout = sparse_layout(product);
    const int wide = slot % wides * side;
    const int within = slot / wides % across * side;
    const int copy = slot / wides / across % copies;
    const int cut = (slot / wides / across / copies + 1) * length;
    const auto block = layout.block(cut);
    const Entries row = layout.row(block.batch, block.row);
    const int batch = block.batch + copy;
    const int narrow = (block.row << product.log_size) + within;
    const bool is_cut = is_long(row) && cut > row.begin;
    return {{batch, product.a.is_sparse ? narrow : wide, product.a.is_sparse ? wide : narrow},
            {cut, is_cut ? cut + min(length, row.end - cut) : cut}};
  }

  /// In the second.
  __device__ Task before_cuts(const ProductView& product, const ResultTile& tile, int side) const {
    const int narrow = product.a.is_sparse ? tile.top : tile.left;
    const int wide = product.a.is_sparse ? tile.left : tile.top;
    const int copy = copies > 1 ? tile.batch : 0;
    const Entries row = sparse_layout(product).row(tile.batch - copy, narrow >> product.log_size);
    if (!is_long(row)) return {tile};
    const int first = row.begin / length;
    return {
        tile,
        {row.begin, (first + 1) * length},
        first * tiles_per_row() + (copy * across + narrow / side % across) * wides + wide / side,
        (row.end - 1) / length - first};
  }

  /// In blocks. It is 0 if no row is cut.
  int length = 0;
  /// Of the result's matrices for one of the sparse factor, which has one or else as many.
  int copies = 0;
  /// Tiles across a block, and along the dense factor.
  int across = 0;
  int wides = 0;
  bool is_first_launch = false;
  /// A tile of the compute type in each slot.
  void* sums = nullptr;

 private:
  __device__ bool is_long(Entries row) const { return row.end - row.begin > length; }
  __device__ static const LayoutView& sparse_layout(const ProductView& product) {
    return product.a.is_sparse ? product.a.layout : product.b.layout;
  }
};

}  // namespace blksprs::cuda
