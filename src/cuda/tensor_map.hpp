#pragma once

#include <cuda.h>

#include "core/tiling.hpp"
#include "cuda/context.hpp"

namespace blksprs::cuda {

/// Lets TMA move boxes of a stack of f16 or bf16 matrices with up to four axes and aligned rows. A
/// box has 16, 32 or 64 columns, and lies in shared memory as one panel of a SharedTile.
CUtensorMap tensor_map(const Context& context, const Tensor& x, TileShape box);

}  // namespace blksprs::cuda
