#pragma once

#include <string>

#include "recording.hpp"

namespace blksprs::testing::pytorch {

/// Empty if `got` has type `dtype` and agrees with `expected`, which may be wider. Otherwise it
/// names the elements at fault, with both values.
std::string disagreement(const Tensor& got, const Tensor& expected, DType dtype, Match match);

}  // namespace blksprs::testing::pytorch
