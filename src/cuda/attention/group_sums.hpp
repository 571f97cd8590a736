#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// Writes the sum over each group of neighbouring heads of x, [batch, heads, length, size], which
/// is contiguous and has aligned rows. `out` has one head for each group, and aligned rows too.
void sum_groups(const Context& context, const Tensor& x, const Tensor& out);

}  // namespace blksprs::cuda
