#pragma once

#include <filesystem>

#include "blksprs/archive.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// Writes a safetensors file, from tensors on any device. The file is replaced whole, or not at
/// all.
void save(const std::filesystem::path& path, const Archive& archive);
/// Reads one onto `device`. Integers of 8 and 16 bits become i32, and unsigned ones of 32 bits i64.
Archive load(const std::filesystem::path& path, Device device = Device::cpu());

/// Draws the first batch entry, in up to 256 × 256 cells that are shaded by their share of visible
/// pairs. The file is replaced whole, or not at all.
void save_svg(const std::filesystem::path& path, const Pattern& pattern);
void save_svg(const std::filesystem::path& path, const Layout& layout);

}  // namespace blksprs

#pragma GCC visibility pop
