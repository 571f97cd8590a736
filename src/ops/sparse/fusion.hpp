#pragma once

#include <span>

#include "blksprs/blksprs_tensor.hpp"
#include "blksprs/expr.hpp"

namespace blksprs {

/// `fused_op` where some inputs are sparse.
std::vector<AnyTensor> sparse_fused_op(std::span<const AnyTensor> inputs,
                                       std::span<const Expr> arguments,
                                       std::span<const Expr> results);

}  // namespace blksprs
