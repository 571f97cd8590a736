// The layout builders that read tensors. They work on the tensors' device.
#include "blksprs/ops/arithmetic.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/indexing.hpp"
#include "blksprs/ops/joining.hpp"
#include "blksprs/ops/reduction.hpp"
#include "blksprs/ops/sorting.hpp"
#include "blksprs/sparse/rearrange.hpp"
#include "ops/sparse/addressing.hpp"
#include "ops/sparse/support.hpp"

namespace blksprs {
namespace {

Tensor kept(const Tensor& numbers, const Tensor& keep) {
  return index_select(numbers, 0, backend(keep.device()).layouts.true_positions(keep));
}

/// From ascending block numbers.
Layout layout_of(std::string_view op, const Shape& shape, int block_size, const Tensor& numbers) {
  synchronize(numbers.device());
  return layout_from_numbers(op, shape, block_size, numbers);
}

/// The numbers in ascending order, each once, and without the -1 that names nothing.
Tensor distinct(const Tensor& named) {
  const Tensor sorted =
      cat({Tensor::full({1}, -1, named.options()), index_select(named, 0, argsort(named))});
  const Tensor numbers = sorted.slice(0, 1, sorted.numel());
  return kept(numbers, numbers != sorted.slice(0, 0, -1));
}

Layout named_blocks(std::string_view op, const Addressing& addressing) {
  // Sorting takes several times the memory of what it sorts, so it goes piece by piece.
  constexpr int64_t kPiece = int64_t{1} << 24;
  const Tensor named =
      backend(device_of(addressing)).sparse_indexing.named_blocks(addressing).flatten();
  std::vector<Tensor> pieces{distinct(named.slice(0, 0, kPiece))};
  for (int64_t first = kPiece; first < named.numel(); first += kPiece)
    pieces.push_back(distinct(named.slice(0, first, first + kPiece)));
  return layout_of(op, addressing.to.shape(), addressing.to.block_size(),
                   pieces.size() > 1 ? distinct(cat(pieces)) : pieces[0]);
}

Layout empty_layout(std::string_view op, const Shape& shape, const BlksprsTensor& index) {
  check_defined(op, "index", index);
  return layout_from_rows(op, shape, index.layout().block_size(), [](auto&&...) {});
}

}  // namespace

Layout Layout::nonzero(const Tensor& x, int block_size) {
  const OpScope scope("Layout::nonzero", x);
  check_defined("Layout::nonzero", "x", x);
  const Shape grid = grid_shape("Layout::nonzero", x.shape(), block_size);
  const int64_t block_rows = grid[grid.size() - 2];
  const Tensor flags =
      filled({leading(grid, 2).numel(), block_rows * block_size, grid.back() * block_size}, 0,
             DType::boolean, x.device());
  copy_into(flags.slice(1, 0, x.size(-2)).slice(2, 0, x.size(-1)), with_one_batch_axis(x));
  const Tensor blocks =
      flags.reshape({flags.size(0), block_rows, block_size, grid.back(), block_size});
  return from_grid(amax(amax(blocks, 2), 3).reshape(grid), block_size, x.shape());
}

Layout Layout::nonzero(const BlksprsTensor& x, int block_size) {
  const OpScope scope("Layout::nonzero", x);
  check_defined("Layout::nonzero", "x", x);
  check_block_size("Layout::nonzero", block_size);
  const BlksprsTensor flags = adapt_layout(x.detach().to(DType::boolean), block_size);
  const auto& grid = impl_of(flags.layout());
  const std::vector<Tensor> places = unbind(flags.layout().coordinates(x.device()), 1);
  const Tensor numbers = (places[0] * grid.block_rows + places[1]) * grid.block_cols + places[2];
  return layout_of("Layout::nonzero", x.shape(), block_size,
                   kept(numbers, amax(flags.values().flatten(1), 1)));
}

Layout Layout::distribution(const BlksprsTensor& index, int dim, const Shape& target) {
  constexpr auto kOp = "Layout::distribution";
  const OpScope scope(kOp, index);
  return named_blocks(kOp, address_along(kOp, index, dim, empty_layout(kOp, target, index)));
}

Layout Layout::distribution_mdi(const BlksprsTensor& batch, const BlksprsTensor& row,
                                const BlksprsTensor& col, const Shape& target) {
  constexpr auto kOp = "Layout::distribution_mdi";
  const OpScope scope(kOp, batch, row, col);
  return named_blocks(kOp, address_all(kOp, batch, row, col, empty_layout(kOp, target, batch)));
}

}  // namespace blksprs
