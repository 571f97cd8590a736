#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// Zeroes each element with `probability` and scales up the rest, if `training`.
/// A seed drops the same elements on every device.
Tensor dropout(const Tensor& x, double probability, bool training = true);

}  // namespace blksprs

#pragma GCC visibility pop
