#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)

namespace blksprs {

/// Every failure that a caller can cause. The message names the op, what it expected and what came.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace blksprs

#pragma GCC visibility pop
