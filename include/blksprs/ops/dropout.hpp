#pragma once

#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup unary
/// @{

/// Zeroes each element with `probability`, and scales up the rest to keep the expected value. It
/// changes nothing unless `training` is true. A seed drops the same elements on every device.
Tensor dropout(const Tensor& x, double probability, bool training = true);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
