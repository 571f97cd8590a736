// The two ways in which CUDA applies an ElementOp. See ElementwiseKernels for the arguments.
#pragma once

#include "core/kernels/dense/elementwise.hpp"

namespace blksprs::cuda {

/// By a kernel that is compiled ahead, and so serves all types and ops. It is as quick as any while
/// a call is short.
void map_elements(ElementOp op, DType compute, const Tensor& out, std::span<const Operand> inputs);
/// The same for a copy at any size, unless its operands do not move in packs.
bool copy_packs(DType compute, const Tensor& out, const Operand& input);

}  // namespace blksprs::cuda
