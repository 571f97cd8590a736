// What a Layout handle points to, and the tables that kernels read it through.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "blksprs/layout.hpp"
#include "core/kernels/sparse/layouts.hpp"
#include "core/pattern/intervals.hpp"
#include "core/runtime/cache.hpp"
#include "core/tensor/sealed_tensor.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {

struct GpuPlans;

/// Compressed block rows over all batch entries, on the host.
struct CompressedRows {
  std::vector<int64_t> offsets;  // [batch_count * block_rows + 1]
  std::vector<int32_t> columns;  // ascending within a row

  bool operator==(const CompressedRows&) const = default;
};

struct detail::LayoutImpl : BlockGrid {
  /// Checks the shape and the block size. The caller then gives the blocks, as
  /// `host_rows`, as `gpu_numbers` or as `bits`.
  LayoutImpl(std::string_view op, const Shape& extents, int size);

  int64_t rows() const { return shape[shape.size() - 2]; }
  int64_t cols() const { return shape.back(); }
  /// Whether the last block row or column overhangs the shape.
  bool is_ragged() const { return rows() % block_size != 0 || cols() % block_size != 0; }

  /// For a layout born of a grid on a GPU, the first call waits.
  int64_t block_count() const;
  /// Whether `block_count` need not wait.
  bool is_counted() const { return count >= 0; }
  /// The most blocks in one block row; for a layout born on a GPU, a bound.
  int64_t longest_row() const { return is_on_gpu ? std::min(block_cols, block_count()) : longest; }
  /// The same for block columns.
  int64_t longest_column() const;

  /// For a layout born on a GPU, the first call copies it to the host.
  const CompressedRows& host() const;
  std::span<const int32_t> row(int64_t batch, int64_t block_row) const {
    const CompressedRows& table = host();
    const int64_t* offset = &table.offsets[batch * block_rows + block_row];
    return {table.columns.data() + offset[0], table.columns.data() + offset[1]};
  }
  /// The same as intervals. A layout born of a grid on the host need not list its blocks for that.
  Intervals row_intervals(int64_t batch, int64_t block_row) const;
  /// About what the layout and one set of its tables take.
  size_t bytes() const {
    const int64_t rows = batch_count * block_rows;
    return 2 * rows * sizeof(int64_t) + (is_counted() ? 32 * count : 2 * rows * block_cols);
  }
  /// The storage position of a block, or -1.
  int64_t find(const Block& block) const;

  /// Calls `visit(batch, block row, its columns, its first block's position)` unless a row is
  /// empty.
  template <class Visit>
  void for_each_row(Visit visit) const {
    const std::vector<int64_t>& offsets = host().offsets;
    for (int64_t n = 0; n + 1 < std::ssize(offsets); ++n) {
      if (offsets[n] == offsets[n + 1]) continue;
      visit(n / block_rows, n % block_rows, row(n / block_rows, n % block_rows), offsets[n]);
    }
  }

  int64_t id = fresh_id();
  Shape shape;
  int block_size;
  /// Negative until it is known.
  mutable std::atomic<int64_t> count = -1;
  int64_t longest = 0;
  mutable std::atomic<int64_t> known_longest_column = -1;
  /// For a layout born of a grid, the words of a PackedMask [batch, block rows, block cols]. Plans
  /// are made from them, so that attention needs neither the number of blocks nor their list.
  SealedTensor bits;
  /// On a GPU, the grid itself, until it is turned into `gpu_numbers`.
  mutable SealedTensor gpu_grid;
  mutable std::once_flag numbered;
  /// The blocks' numbers, in GPU memory; undefined for a layout born on the host.
  mutable SealedTensor gpu_numbers;
  bool is_on_gpu = false;
  std::shared_ptr<GpuPlans> plans;
  mutable CompressedRows host_rows;
  mutable std::once_flag listed;
  /// Tables live as long as their layout, so that a fresh one each step leaves nothing behind.
  mutable Cache<BlockIndex> indices;
  mutable Cache<CachedTensor> strip_lists;
  mutable Cache<CachedTensor> ranks;
};

/// Throws if the layout is undefined.
const detail::LayoutImpl& impl_of(const Layout& layout);

/// [batch..., block rows, block cols], after checking both arguments.
Shape grid_shape(std::string_view op, const Shape& shape, int block_size);
/// The inverse, for a tensor with an element for each block, after checking both.
Shape shape_of_grid(std::string_view op, std::string_view name, const Tensor& grid, int block_size);
/// [block_count, block_size, block_size].
Shape values_shape(const Layout& layout);

/// Kernels hold block rows, block columns and storage positions in 32 bits.
constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();
/// Call it before building a layout whose size is known, so that too large a one is refused at
/// once.
void check_block_count(std::string_view op, int64_t least_count);

/// `append_row(batch, block_row, columns)` adds a row's columns in ascending order.
using RowBuilder = std::function<void(int64_t, int64_t, std::vector<int32_t>&)>;
Layout layout_from_rows(std::string_view op, const Shape& shape, int block_size,
                        const RowBuilder& append_row);
/// From ascending i64 block numbers, which stay on their device.
Layout layout_from_numbers(std::string_view op, const Shape& shape, int block_size,
                           const Tensor& numbers);

/// The first entry of a derived layout's key; its operands' ids and parameters follow.
enum Derivation : int64_t {
  kExpansion,
  kIntersection,
  kUnion,
  kReshape,
  kTranspose,
  kFilledRows,
  kStackedRows,
  kCoarsened,
  kProduct,
  kFastProduct,
  kOuterProduct,
  kRandom,
  kOfPattern
};
/// `make()`, remembered under `key`.
Layout derived_layout(const CacheKey& key, const std::function<Layout()>& make);

/// The layout for a tensor of `shape`: batch axes that are absent or 1 serve every entry.
Layout expanded(std::string_view op, const Layout& layout, const Shape& shape);

/// For a tensor with `cols` columns, every block of the block rows in which `layout` has one, or of
/// all block rows.
Layout filled_rows(const Layout& layout, int64_t cols, bool all_rows);
/// The block rows that are not empty, one below the other: [1, rows, cols].
Layout stacked_rows(const Layout& layout);
/// The larger blocks that hold the layout's.
Layout coarsened(const Layout& layout, int block_size);

/// The table of the layout's blocks, or of its transpose's, for this thread's stream on `device`.
BlockIndex block_index(const Layout& layout, Device device, bool transposed = false);

}  // namespace blksprs
