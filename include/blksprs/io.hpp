#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "blksprs/pattern.hpp"
#include "blksprs/tensor.hpp"

namespace blksprs {

/// The contents of a safetensors file.
struct Archive {
  std::map<std::string, Tensor> tensors{};
  std::map<std::string, std::string> metadata{};
};

/// Reads a safetensors file onto `device`. Integers of 8 and 16 bits become i32.
Archive load(const std::filesystem::path& path, Device device = Device::cpu());

/// Draws the first batch entry, in up to 256 × 256 cells that are shaded by their share of visible
/// pairs. The file is replaced whole, or not at all.
void save_svg(const std::filesystem::path& path, const Pattern& pattern);
void save_svg(const std::filesystem::path& path, const Layout& layout);

}  // namespace blksprs
