#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

class BlksprsTensor;

namespace detail {
struct [[gnu::visibility("hidden")]] LayoutImpl;
}

/// A block's place in the grid, counted in blocks. `batch` counts the batch axes flattened.
struct Block {
  Block() = default;
  Block(detail::AnyInteger block_row, detail::AnyInteger block_col)
      : row(block_row.value), col(block_col.value) {}
  Block(detail::AnyInteger batch_index, detail::AnyInteger block_row, detail::AnyInteger block_col)
      : batch(batch_index.value), row(block_row.value), col(block_col.value) {}

  // These are written out, since nvcc 12.0 crashes on a defaulted friend <=>.

  /// Compares in storage order: by batch entry, then row, then column.
  friend constexpr std::strong_ordering operator<=>(const Block& a, const Block& b) noexcept {
    if (a.batch != b.batch) return a.batch <=> b.batch;
    return a.row != b.row ? a.row <=> b.row : a.col <=> b.col;
  }
  /// Whether both are the same place.
  friend constexpr bool operator==(const Block& a, const Block& b) noexcept {
    return a.batch == b.batch && a.row == b.row && a.col == b.col;
  }

  int64_t batch = 0;
  int64_t row = 0;
  int64_t col = 0;
};

/// Which blocks of a [batch..., rows, cols] tensor exist. Immutable and cheap to copy.
/// Shapes count elements and need not be multiples of the block size, a power of two up to 256.
class Layout {
 public:
  Layout() = default;

  /// Every block.
  static Layout full(const Shape& shape, int block_size);
  /// The blocks where `present`, [batch..., block rows, block cols], is not zero. From a CUDA
  /// tensor the layout is built on the GPU, with one wait for the number of blocks.
  static Layout from_grid(const Tensor& present, int block_size);
  /// The same, for a shape that ends inside the last block row or column.
  static Layout from_grid(const Tensor& present, int block_size, const Shape& shape);
  /// The listed blocks, in any order; one that is listed twice counts once.
  static Layout from_blocks(const Shape& shape, int block_size, const std::vector<Block>& blocks);

  /// The k blocks of each block row with the highest `scores`, [batch..., block rows, block cols],
  /// or all if it has fewer. Among equals the first wins, and NaN is the highest. From a CUDA
  /// tensor the layout is built on the GPU, and neither that nor attention under it waits.
  static Layout top_k(const Tensor& scores, int64_t k, int block_size);
  static Layout top_k(const Tensor& scores, int64_t k, int block_size, const Shape& shape);
  /// `count` blocks of each block row, or all if it has fewer, drawn by `seed` alone.
  static Layout random(const Shape& shape, int64_t count, int block_size, uint64_t seed);

  /// The blocks that hold an element other than zero; NaN counts.
  static Layout nonzero(const Tensor& x, int block_size);
  static Layout nonzero(const BlksprsTensor& x, int block_size);
  /// The blocks of another size that overlap a block of `layout`.
  static Layout adaption(const Layout& layout, int block_size);

  /// The blocks (r, c) of a product to which some pair of blocks (r, k) and (k, c) contributes.
  static Layout product(const Layout& a, const Layout& b);
  /// Those for which both row r of `a` and column c of `b` have a block.
  static Layout product_fast(const Layout& a, const Layout& b);
  /// Those for which either has one.
  static Layout product_outer(const Layout& a, const Layout& b);

  /// The blocks of a tensor of shape `target` that a gather or scatter with these indices
  /// addresses.
  static Layout distribution(const BlksprsTensor& index, int dim, const Shape& target);
  static Layout distribution_mdi(const BlksprsTensor& batch, const BlksprsTensor& row,
                                 const BlksprsTensor& col, const Shape& target);

  /// The blocks with a pair j <= i < lengths[batch...]; the shape is [batch..., longest, longest].
  static Layout causal(const Tensor& lengths, int block_size);
  /// Those in which such a pair also has i - j < width.
  static Layout window(const Tensor& lengths, int64_t width, int block_size);

  /// False for a default-constructed one.
  bool defined() const { return impl_ != nullptr; }
  /// [batch..., rows, cols], in elements.
  const Shape& shape() const&;
  Shape shape() const&& { return shape(); }
  /// The side of a block.
  int block_size() const;
  /// Over all batch entries.
  int64_t block_count() const;
  /// The share of the grid's blocks that are present; 0 for an empty grid.
  double density() const;
  /// Whether every block row is either full or empty.
  bool is_row_striped() const;
  /// The layout with its last two axes swapped.
  Layout transposed() const;
  /// The same blocks under other batch axes; the last two extents stay. One extent may be -1.
  Layout reshape(const Shape& shape) const;

  /// The present blocks in storage order: by batch, then row, then column.
  std::vector<Block> blocks() const;
  /// The same as an i64 tensor, [block_count, 3].
  Tensor coordinates(Device device = Device::cpu()) const;
  /// A boolean CPU tensor, [batch..., block rows, block cols].
  Tensor grid() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::LayoutImpl> impl_;
};

/// The blocks present in both, or in either. Batch axes that are absent or 1 broadcast.
Layout operator&(const Layout& a, const Layout& b);
Layout operator|(const Layout& a, const Layout& b);
/// Whether the shapes, block sizes and blocks are the same.
bool operator==(const Layout& a, const Layout& b);
/// Prints a summary and draws the first batch entry.
std::ostream& operator<<(std::ostream& out, const Layout& layout);

}  // namespace blksprs

#pragma GCC visibility pop
