#pragma once

#include <map>
#include <string>

#include "blksprs/blksprs_tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup files
/// @{

/// The contents of a safetensors file.
struct Archive {
  /// The dense tensors, by name.
  std::map<std::string, Tensor> tensors{};
  /// The block-sparse tensors, by name.
  std::map<std::string, BlksprsTensor> sparse{};
  /// Text in UTF-8, by name. Keys that start with `blksprs.` belong to the format, and do not
  /// appear here.
  std::map<std::string, std::string> metadata{};
};

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
