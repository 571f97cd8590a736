#pragma once

#include "blksprs/layout.hpp"
#include "blksprs/tensor.hpp"
#include "core/kernels/sparse/blocks.cuh"

namespace blksprs {

struct PieceTable {
  Tensor pieces;   ///< Piece, by target
  Tensor offsets;  ///< i64 [target blocks + 1]: where each target's pieces start
  Shape target_shape;
  /// A power of two that divides every column and width.
  int column_grain = 256;
  /// Whether the pieces' areas add up to the target's.
  bool fills_target = false;

  size_t bytes() const { return (pieces.numel() + offsets.numel()) * sizeof(int64_t); }
};

/// Moving blocks of any type. A dense tensor is [batch, rows, cols], with the batch axes merged.
class BlockKernels {
 public:
  virtual ~BlockKernels() = default;

  /// The values of the layout's blocks, with zero padding.
  virtual Tensor to_sparse(const Tensor& dense, const Layout& layout) const = 0;
  virtual Tensor to_dense(const Tensor& values, const Layout& layout, double fill) const = 0;
  /// A copy of the values with zero padding.
  virtual Tensor zero_padding(const Tensor& values, const Layout& layout) const = 0;
  /// The values of the transpose.
  virtual Tensor transpose(const Tensor& values, const Layout& layout) const = 0;

  /// Zeros, with the pieces copied in. No two overlap in the target.
  virtual Tensor copy_pieces(const Tensor& values, const PieceTable& table) const = 0;
  /// The sum of the pieces, for floating values.
  virtual Tensor sum_pieces(const Tensor& values, const PieceTable& table) const = 0;
};

}  // namespace blksprs
