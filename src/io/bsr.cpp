#include "blksprs/sparse/bsr.hpp"

#include <algorithm>
#include <climits>

#include "blksprs/ops/indexing.hpp"
#include "core/layout/layout_impl.hpp"
#include "io/block_rows.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

/// In the order of the arrays.
std::vector<Block> listed_blocks(std::string_view op, const BsrArrays& arrays, const Shape& shape,
                                 int block_size) {
  const Shape grid = grid_shape(op, shape, block_size);
  const Shape batch = leading(grid, 2);
  const int64_t rows = grid[batch.size()];
  check_integer(op, "row_offsets", arrays.row_offsets);
  check_integer(op, "columns", arrays.columns);
  check_shape(op, "row_offsets", arrays.row_offsets, concatenated(batch, {rows + 1}));
  check_min_rank(op, "columns", arrays.columns, 1);
  const int64_t count = arrays.columns.size(-1);
  check_shape(op, "columns", arrays.columns, concatenated(batch, {count}));

  const auto offsets = arrays.row_offsets.to_vector<int64_t>();
  const auto columns = arrays.columns.to_vector<int64_t>();
  std::vector<Block> blocks;
  for (int64_t matrix = 0; matrix < batch.numel(); ++matrix) {
    const std::span own_offsets = std::span(offsets).subspan(matrix * (rows + 1), rows + 1);
    const std::span own_columns = std::span(columns).subspan(matrix * count, count);
    for (const Block& block : blocks_of_rows(op, own_offsets, own_columns, grid.back()))
      blocks.emplace_back(matrix, block.row, block.col);
  }
  return blocks;
}

}  // namespace

Layout layout_from_bsr(const BsrArrays& arrays, const Shape& shape, int block_size) {
  return Layout::from_blocks(shape, block_size,
                             listed_blocks("layout_from_bsr", arrays, shape, block_size));
}

BlksprsTensor from_bsr(const BsrArrays& arrays, const Shape& shape) {
  constexpr auto kOp = "from_bsr";
  check_min_rank(kOp, "values", arrays.values, 3);
  if (arrays.values.size(-2) != arrays.values.size(-1))
    fail(kOp, "expected square blocks, got blocks of {} x {}", arrays.values.size(-2),
         arrays.values.size(-1));
  const int size = static_cast<int>(std::min<int64_t>(arrays.values.size(-1), INT_MAX));
  const std::vector<Block> listed = listed_blocks(kOp, arrays, shape, size);
  check_shape(kOp, "values", arrays.values, concatenated(arrays.columns.shape(), {size, size}));
  const Layout layout = Layout::from_blocks(shape, size, listed);
  const Tensor values = arrays.values.reshape({listed.size(), size, size});
  const std::vector<Block> stored = layout.blocks();
  if (stored == listed) return {layout, values};

  std::vector<int64_t> places;
  places.reserve(listed.size());
  for (const Block& block : listed)
    places.push_back(std::lower_bound(stored.begin(), stored.end(), block) - stored.begin());
  const Tensor index = Tensor::from_vector(places, {places.size()}, {DType::i64, values.device()});
  const Tensor terms = values.dtype() == DType::boolean ? values.to(DType::i32) : values;
  const Tensor zeros = Tensor::zeros(values_shape(layout), terms.options());
  return {layout, index_add(zeros, 0, index, terms).to(values.dtype())};
}

BsrArrays to_bsr(const Layout& layout, Options indices) {
  constexpr auto kOp = "to_bsr";
  check_defined(kOp, "layout", layout);
  if (!is_integer(indices.dtype))
    fail(kOp, "expected indices of i32 or i64, got {}", indices.dtype);
  const auto& impl = impl_of(layout);
  const auto& [all_offsets, columns] = impl.host();
  const int64_t count = layout.block_count() / std::max<int64_t>(impl.batch_count, 1);
  std::vector<int64_t> offsets;
  for (int64_t matrix = 0; matrix < impl.batch_count; ++matrix) {
    const auto first = all_offsets.begin() + matrix * impl.block_rows;
    for (int64_t row = 0; row <= impl.block_rows; ++row) offsets.push_back(first[row] - *first);
    if (offsets.back() != count) {
      fail(kOp, "expected as many blocks in each matrix of the batch, got {} of {} in matrix {}",
           offsets.back(), layout.block_count(), matrix);
    }
  }
  const Shape batch = leading(layout.shape(), 2);
  return {Tensor::from_vector(offsets, concatenated(batch, {impl.block_rows + 1}), indices),
          Tensor::from_vector(columns, concatenated(batch, {count}), indices)};
}

BsrArrays to_bsr(const BlksprsTensor& x, DType index_type) {
  check_defined("to_bsr", "x", x);
  BsrArrays arrays = to_bsr(x.layout(), {index_type, x.device()});
  const int size = x.layout().block_size();
  arrays.values = x.values().reshape(concatenated(arrays.columns.shape(), {size, size}));
  return arrays;
}

}  // namespace blksprs
