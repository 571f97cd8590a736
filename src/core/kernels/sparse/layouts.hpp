#pragma once

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

/// The places that a layout's blocks can have. A block's number is its row-major position here.
struct BlockGrid {
  int64_t batch_count = 0;
  int64_t block_rows = 0;
  int64_t block_cols = 0;

  constexpr int64_t number_of(const Block& block) const {
    return (block.batch * block_rows + block.row) * block_cols + block.col;
  }
};

/// A list of blocks by batch, row and column, on one device.
struct BlockIndex {
  Tensor offsets;  ///< i64 [batch_count * block_rows + 1]: where each row starts in the list
  // The rest are i32, with an entry for each block.
  Tensor batches;
  Tensor rows;
  Tensor columns;
  Tensor positions;  ///< among the stored values: 0, 1, 2, ... unless the list is of the transpose

  size_t bytes() const {
    return offsets.numel() * sizeof(int64_t) + 4 * rows.numel() * sizeof(int32_t);
  }
};

/// `numbers` are a layout's block numbers: i64, ascending and contiguous.
class LayoutKernels {
 public:
  virtual ~LayoutKernels() = default;

  /// The i64 row-major positions at which a contiguous boolean tensor is true. Waits for them.
  virtual Tensor true_positions(const Tensor& flags) const = 0;
  /// Those of the k highest in each row of a contiguous floating matrix, ascending. Among equals
  /// the first wins, and NaN is the highest.
  virtual Tensor top_positions(const Tensor& scores, int64_t k) const = 0;
  virtual BlockIndex index(const BlockGrid& grid, const Tensor& numbers) const = 0;
  /// The index of the transposed layout.
  virtual BlockIndex transposed_index(const BlockGrid& grid, const Tensor& numbers) const = 0;
};

}  // namespace blksprs
