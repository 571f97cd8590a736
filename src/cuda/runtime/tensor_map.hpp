#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/runtime/context.hpp"
#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// Lets TMA move boxes of a stack of f16 or bf16 matrices with up to four axes and aligned rows. A
/// box has 16, 32 or 64 columns, and lies in shared memory as one panel of a SharedTile.
TensorMap tensor_map(const Context& context, const Tensor& x, TileShape box);

/// Call it on a result that TMA may write, as cuBLAS's kernels do too. compute-sanitizer's
/// initcheck does not see such stores, so with plain memory NaN stands in for it and shows what
/// they miss.
void expect_tma_stores(const Tensor& out);

}  // namespace blksprs::cuda
