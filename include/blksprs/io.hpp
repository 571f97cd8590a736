#pragma once

#include <filesystem>

#include "blksprs/archive.hpp"
#include "blksprs/pattern.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup files Files
/// Tensors are saved in the safetensors format, and pictures as SVG. Writing a file replaces the
/// old one whole, or not at all.
/// @{

/// Writes a safetensors file, from tensors on any device.
void save(const std::filesystem::path& path, const Archive& archive);
/// Reads a safetensors file onto `device`. For a path that ends in `.json`, such as
/// `model.safetensors.index.json`, it reads all the files that this index names. Floats of 8 bits
/// become f32, integers of 8 and 16 bits become i32, and unsigned ones of 32 and 64 bits become
/// i64.
Archive load(const std::filesystem::path& path, Device device = Device::cpu());

/// Draws a pattern's first batch entry, with queries going down and keys across. The picture has up
/// to 256 × 256 cells, each shaded by its share of visible pairs.
void save_svg(const std::filesystem::path& path, const Pattern& pattern);
/// Draws the present blocks of a layout's first batch entry, as for a pattern.
void save_svg(const std::filesystem::path& path, const Layout& layout);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
