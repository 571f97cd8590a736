#pragma once

#include "core/kernels/attention/attention.hpp"

namespace blksprs::cuda {

/// As `AttentionKernels::pack`.
PackedMask packed(const Tensor& flags);

}  // namespace blksprs::cuda
