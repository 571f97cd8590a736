#pragma once

#include "core/kernels/attention/attention.hpp"

namespace blksprs::cuda {

/// `AttentionKernels::write_pages`.
void write_tokens(const Paging& paging, const std::array<Tensor, 2>& pools,
                  const std::array<Tensor, 2>& tokens);

}  // namespace blksprs::cuda
