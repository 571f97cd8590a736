#pragma once

#include "blksprs/tensor.hpp"

namespace blksprs::cpu {

/// As `AttentionKernels::summarise`.
Tensor summary_of(const Tensor& table);

}  // namespace blksprs::cpu
