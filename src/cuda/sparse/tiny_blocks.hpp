#pragma once

#include "blksprs/layout.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// Whether the two functions below can serve the layout. Both visit all of its places.
bool has_tiny_blocks(const Layout& layout);

// The values are contiguous, and so are the dense tensor's columns.
void tiny_blocks_to_dense(const Context& context, const Layout& layout, const Tensor& values,
                          u128 fill_bits, const Tensor& dense);
void tiny_blocks_from_dense(const Context& context, const Layout& layout, const Tensor& dense,
                            const Tensor& values);

}  // namespace blksprs::cuda
