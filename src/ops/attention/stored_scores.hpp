// A score function on the stored entries of a layout, from the library's other ops.
#pragma once

#include "ops/attention/problem.hpp"

namespace blksprs {

/// The values of a sparse tensor of scores, in the type of `products`, which are the scaled ones.
/// Only the entries where `visible` is true have a meaning, or can have a bad index.
Tensor stored_scores(const PreparedAttention& prepared, const BlksprsTensor& products,
                     const Tensor& visible);

}  // namespace blksprs
