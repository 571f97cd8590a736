#pragma once

#include <map>
#include <string>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// The contents of a safetensors file.
struct Archive {
  /// By name.
  std::map<std::string, Tensor> tensors{};
  std::map<std::string, BlksprsTensor> sparse{};
  /// UTF-8. Keys that start with "blksprs." are the format's own, and are not in here.
  std::map<std::string, std::string> metadata{};
};

}  // namespace blksprs

#pragma GCC visibility pop
