#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup runtime
/// @{

/// The exception for every failure that a caller can cause. Its message names the op, what the op
/// expected and what it got.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
