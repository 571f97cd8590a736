// Block numbers from flags or scores, and index tables from block numbers.
//
// Tiling: none; one pass that counts each row's blocks.
#include "core/kernels/sparse/layouts.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/kernels/dense/sorting.hpp"
#include "core/tensor/copy.hpp"
#include "cpu/kernels.hpp"

namespace blksprs::cpu {
namespace {

BlockIndex build_index(const BlockGrid& grid, const Tensor& numbers, bool transposed) {
  const int64_t rows = transposed ? grid.block_cols : grid.block_rows;
  const auto column = [&] { return allocate(numbers.shape(), DType::i32, Device::cpu()); };
  BlockIndex index{filled({grid.batch_count * rows + 1}, 0, DType::i64, Device::cpu()), column(),
                   column(), column(), column()};
  const auto block_at = [&, listed = numbers.data<int64_t>()](int64_t position) {
    const int64_t row = listed[position] / grid.block_cols;
    Block block(row / grid.block_rows, row % grid.block_rows, listed[position] % grid.block_cols);
    if (transposed) std::swap(block.row, block.col);
    return block;
  };
  auto* offsets = index.offsets.data<int64_t>();
  const int64_t count = numbers.numel();
  for (int64_t position = 0; position < count; ++position) {
    const Block block = block_at(position);
    ++offsets[block.batch * rows + block.row + 1];
  }
  std::partial_sum(offsets, offsets + index.offsets.numel(), offsets);

  const Tensor free_entries = copy_of(index.offsets, DType::i64);
  auto* next = free_entries.data<int64_t>();
  const std::array tables{index.batches.data<int32_t>(), index.rows.data<int32_t>(),
                          index.columns.data<int32_t>(), index.positions.data<int32_t>()};
  for (int64_t position = 0; position < count; ++position) {
    const auto [batch, row, col] = block_at(position);
    const int64_t entry = next[batch * rows + row]++;
    const std::array values{batch, row, col, position};
    for (size_t n = 0; n < tables.size(); ++n) tables[n][entry] = static_cast<int32_t>(values[n]);
  }
  return index;
}

class Layouts : public LayoutKernels {
  Tensor true_positions(const Tensor& flags) const override {
    const std::span bytes(flags.data<const uint8_t>(), flags.numel());
    Tensor positions =
        allocate({std::ssize(bytes) - std::ranges::count(bytes, 0)}, DType::i64, Device::cpu());
    auto* next = positions.data<int64_t>();
    for (int64_t n = 0; n < std::ssize(bytes); ++n) {
      if (bytes[n] != 0) *next++ = n;
    }
    return positions;
  }

  Tensor top_positions(const Tensor& scores, int64_t k) const override {
    Tensor positions = allocate({scores.size(0) * k}, DType::i64, Device::cpu());
    if (positions.numel() == 0) return positions;
    const Tensor order = sorting_kernels().argsort(scores, true, k);
    for (int64_t row = 0; row < scores.size(0); ++row) {
      const int64_t start = row * scores.size(1);
      const std::span best(order.data<int64_t>() + row * k, k);
      std::ranges::sort(best);
      std::ranges::transform(best, positions.data<int64_t>() + row * k,
                             [&](int64_t col) { return start + col; });
    }
    return positions;
  }

  BlockIndex index(const BlockGrid& grid, const Tensor& numbers) const override {
    return build_index(grid, numbers, false);
  }

  BlockIndex transposed_index(const BlockGrid& grid, const Tensor& numbers) const override {
    return build_index(grid, numbers, true);
  }
};

}  // namespace

const LayoutKernels& layout_kernels() {
  static const Layouts kernels;
  return kernels;
}

}  // namespace blksprs::cpu
