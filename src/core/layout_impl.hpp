// What a Layout handle points to, and the layouts and tables derived from one.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "blksprs/layout.hpp"

namespace blksprs {

/// Compressed rows over all batch entries.
struct detail::LayoutImpl {
  int64_t id = 0;
  Shape shape;
  int block_size = 0;
  int64_t batch_count = 0;
  int64_t block_rows = 0;
  int64_t block_cols = 0;
  std::vector<int64_t> row_offsets;  // [batch_count * block_rows + 1]
  std::vector<int32_t> columns;      // ascending within a row

  int64_t rows() const { return shape[shape.size() - 2]; }
  int64_t cols() const { return shape.back(); }
  /// Whether the last block row or column overhangs the shape.
  bool is_ragged() const { return rows() % block_size != 0 || cols() % block_size != 0; }
  std::span<const int32_t> row(int64_t batch, int64_t block_row) const {
    const int64_t* offset = &row_offsets[batch * block_rows + block_row];
    return {columns.data() + offset[0], columns.data() + offset[1]};
  }
};

/// Throws if the layout is undefined.
const detail::LayoutImpl& impl_of(const Layout& layout);

/// [block_count, block_size, block_size].
Shape values_shape(const Layout& layout);

/// The layout for a tensor of `shape`: batch axes that are absent or 1 serve every entry.
Layout expanded(std::string_view op, const Layout& layout, const Shape& shape);

/// `Layout::coordinates`, cached for kernels, which must not write to it.
Tensor coordinate_table(const Layout& layout, Device device);

}  // namespace blksprs
