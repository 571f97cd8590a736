#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// A stack of f16 or bf16 matrices with aligned rows, each transposed. The copy's rows go on with
/// zeros, so that they are aligned too.
Tensor transposed_copy(const Context& context, const Tensor& x);

}  // namespace blksprs::cuda
