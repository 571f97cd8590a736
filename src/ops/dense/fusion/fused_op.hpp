// `fuse` on dense tensors, after the user's function has been traced.
#pragma once

#include <span>
#include <vector>

#include "blksprs/expr.hpp"

namespace blksprs {

/// The n-th argument stands for the n-th input. The inputs broadcast, and are on one device.
std::vector<Tensor> fused_op(std::span<const Tensor> inputs, std::span<const Expr> arguments,
                             std::span<const Expr> results);

/// Of the tensor that a result becomes.
DType result_type(const Expr& result);

}  // namespace blksprs
