#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <vector>

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup sparse_tensors
/// @{

class BlksprsTensor;

namespace detail {
struct [[gnu::visibility("hidden")]] LayoutImpl;
}

/// A block's place in a layout's grid, counted in blocks.
struct Block {
  /// The first block of the first matrix.
  Block() = default;
  /// A block of the first matrix, from integers of any type.
  Block(detail::AnyInteger block_row, detail::AnyInteger block_col)
      : row(block_row.value), col(block_col.value) {}
  /// A block of the matrix `batch_index`, from integers of any type.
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

  int64_t batch = 0;  ///< The matrix that it lies in, with all batch axes counted as one.
  int64_t row = 0;    ///< Its row in the grid.
  int64_t col = 0;    ///< Its column in the grid.
};

/// Says which blocks of a tensor [batch..., rows, cols] are present. It is immutable and cheap to
/// copy. Blocks are square, and their side is a power of two up to 256. Shapes count elements, and
/// need not be multiples of the block size.
class Layout {
 public:
  /// Makes an undefined layout.
  Layout() = default;

  /// Has every block.
  static Layout full(const Shape& shape, int block_size);
  /// Has the blocks where `present`, [batch..., block rows, block cols], is not zero. From a CUDA
  /// tensor it is built on the GPU, and waits once when its blocks are first counted or listed.
  static Layout from_grid(const Tensor& present, int block_size);
  /// Works like `from_grid`, for a `shape` that ends inside the last block row or column.
  static Layout from_grid(const Tensor& present, int block_size, const Shape& shape);
  /// Has the listed blocks, which may come in any order. One that is listed twice counts once.
  static Layout from_blocks(const Shape& shape, int block_size, const std::vector<Block>& blocks);

  /// Has the k blocks with the highest scores in each block row, or all if the row has fewer.
  /// `scores` is [batch..., block rows, block cols]. Among equal scores the first wins, and NaN is
  /// the highest. From a CUDA tensor the layout is built on the GPU, and neither that nor attention
  /// under it waits.
  static Layout top_k(const Tensor& scores, int64_t k, int block_size);
  /// Works like `top_k`, for a `shape` that ends inside the last block row or column.
  static Layout top_k(const Tensor& scores, int64_t k, int block_size, const Shape& shape);
  /// Has `count` random blocks in each block row, or all if the row has fewer. They are drawn from
  /// `seed`, and not from the shared generator.
  static Layout random(const Shape& shape, int64_t count, int block_size, uint64_t seed);

  /// Has the blocks of x that hold an element other than zero. A NaN counts as one.
  static Layout nonzero(const Tensor& x, int block_size);
  /// Has the stored blocks of x that hold an element other than zero. A NaN counts as one.
  static Layout nonzero(const BlksprsTensor& x, int block_size);
  /// Has the blocks of size `block_size` that overlap a block of `layout`.
  static Layout adaption(const Layout& layout, int block_size);

  /// Has the blocks of a matrix product that can be other than zero. Block (r, c) is present if,
  /// for some k, `a` has the block (r, k) and `b` has (k, c).
  static Layout product(const Layout& a, const Layout& b);
  /// A coarser `product`: block (r, c) is present if row r of `a` and column c of `b` both have a
  /// block.
  static Layout product_fast(const Layout& a, const Layout& b);
  /// The coarsest `product`: block (r, c) is present if row r of `a` or column c of `b` has a
  /// block.
  static Layout product_outer(const Layout& a, const Layout& b);

  /// Has the blocks that a gather or scatter along `dim` addresses in a tensor of shape `target`.
  static Layout distribution(const BlksprsTensor& index, int dim, const Shape& target);
  /// Has the blocks that `gather_mdi` or `scatter_mdi` addresses in a tensor of shape `target`.
  static Layout distribution_mdi(const BlksprsTensor& batch, const BlksprsTensor& row,
                                 const BlksprsTensor& col, const Shape& target);

  /// Has the blocks that causal attention needs, for sequences of the given lengths. They hold a
  /// pair with j <= i < length. The shape is [batch..., longest, longest].
  static Layout causal(const Tensor& lengths, int block_size);
  /// Has those blocks of `causal` in which such a pair also has i - j < width.
  static Layout window(const Tensor& lengths, int64_t width, int block_size);

  /// Whether this is a layout at all; a default-constructed one is not.
  bool defined() const { return impl_ != nullptr; }
  /// The shape in elements, [batch..., rows, cols].
  const Shape& shape() const&;
  /// The shape, as a copy that outlives a temporary layout.
  Shape shape() const&& { return shape(); }
  /// The side of a block, in elements.
  int block_size() const;
  /// The number of present blocks, over all batch entries.
  int64_t block_count() const;
  /// The share of the grid's blocks that are present, or 0 for an empty grid.
  double density() const;
  /// Whether every block row is either full or empty.
  bool is_row_striped() const;
  /// The layout with its last two axes swapped.
  Layout transposed() const;
  /// The same blocks under other batch axes. The last two extents must stay, and one extent may be
  /// -1.
  Layout reshape(const Shape& shape) const;

  /// The present blocks in storage order: by batch, then row, then column.
  std::vector<Block> blocks() const;
  /// The batch entry, row and column of each present block, as an i64 tensor [block_count, 3].
  Tensor coordinates(Device device = Device::cpu()) const;
  /// A boolean CPU tensor [batch..., block rows, block cols] that is true for present blocks.
  Tensor grid() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::LayoutImpl> impl_;
};

/// Has the blocks that both layouts have. Batch axes that are absent or 1 broadcast.
Layout operator&(const Layout& a, const Layout& b);
/// Has the blocks that either layout has. Batch axes that are absent or 1 broadcast.
Layout operator|(const Layout& a, const Layout& b);
/// Whether the shapes, block sizes and blocks are the same.
bool operator==(const Layout& a, const Layout& b);
/// Prints a summary and draws the first batch entry.
std::ostream& operator<<(std::ostream& out, const Layout& layout);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
