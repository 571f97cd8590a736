#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs::cuda {

/// `SortingKernels::cumsum`.
Tensor running_sums(const Tensor& x, bool from_end);

}  // namespace blksprs::cuda
