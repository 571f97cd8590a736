// A sparse product by way of the dense one, for layouts whose blocks are too many or too small.
#pragma once

#include "core/kernels/sparse/matmul.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// Estimates for an H100. The second is infinite if the dense matrices take too much memory.
double microseconds_by_blocks(const SparseProduct& product);
double microseconds_through_dense(const Context& context, const SparseProduct& product);

Tensor multiply_through_dense(const Context& context, const SparseProduct& product);

}  // namespace blksprs::cuda
