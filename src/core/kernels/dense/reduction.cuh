// The part of reduction.hpp that kernels read.
#pragma once

namespace blksprs {

/// max and min propagate NaN.
enum class ReduceOp { sum, max, min };

}  // namespace blksprs
