#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "blksprs/tensor.hpp"

namespace blksprs {

/// The contents of a safetensors file.
struct Archive {
  std::map<std::string, Tensor> tensors{};
  std::map<std::string, std::string> metadata{};
};

/// Reads a safetensors file onto `device`. Integers of 8 and 16 bits become i32.
Archive load(const std::filesystem::path& path, Device device = Device::cpu());

}  // namespace blksprs
