// Walking a layout's stored blocks.
#pragma once

#include <algorithm>

#include "core/layout/layout_impl.hpp"
#include "cpu/parallel.hpp"

namespace blksprs::cpu {

/// A stored block, in elements. Its height and width leave out the padding.
struct StoredBlock {
  StoredBlock(const detail::LayoutImpl& layout, const Block& block, int64_t storage_position)
      : position(storage_position),
        size(layout.block_size),
        batch(block.batch),
        top(block.row * size),
        left(block.col * size),
        height(std::min(size, layout.rows() - top)),
        width(std::min(size, layout.cols() - left)) {}

  /// Among contiguous values.
  int64_t offset(int64_t i, int64_t j) const { return (position * size + i) * size + j; }

  /// Calls `visit(i, j)` for each element.
  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < width; ++j) visit(i, j);
    }
  }

  int64_t position;
  int64_t size;
  int64_t batch;
  int64_t top;
  int64_t left;
  int64_t height;
  int64_t width;
};

/// Calls `visit(block)` in storage order; on several threads, unless `in_order`.
template <class Visit>
void for_each_block(const Layout& layout, Visit visit, bool in_order = false) {
  const std::vector<Block> blocks = layout.blocks();
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) visit(StoredBlock(impl_of(layout), blocks[n], n));
  };
  if (in_order) return run(0, layout.block_count());
  parallel_for(layout.block_count(), layout.block_size() * layout.block_size(), run);
}

}  // namespace blksprs::cpu
