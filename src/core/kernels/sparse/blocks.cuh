// The part of blocks.hpp that kernels read.
#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs {

/// A rectangle that moves from one stored block to another. Rows and columns count within a block.
struct alignas(16) Piece {
  int32_t source;
  int32_t source_row;
  int32_t source_col;
  int32_t target;
  int32_t target_row;
  int32_t target_col;
  int32_t height;
  int32_t width;
};

}  // namespace blksprs
