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

/// The name and shape of each tensor that such a file or index stores. It reads only the headers.
template <class = detail::Yields>
std::map<std::string, Shape> stored_shapes(const std::filesystem::path& path);
/// Overwrites each of `targets` with the stored tensor of its name, converted as by `copy_`.
/// Targets may be views, on any device. It holds only a few MiB of the file at a time. All names
/// and shapes are checked before anything is written, but a disk that fails later leaves some
/// targets changed.
template <class = detail::Yields>
void load_into(const std::filesystem::path& path, const std::map<std::string, Tensor>& targets);

/// Draws a pattern's first batch entry, with queries going down and keys across. The picture has up
/// to 256 × 256 cells, each shaded by its share of visible pairs.
void save_svg(const std::filesystem::path& path, const Pattern& pattern);
/// Draws the present blocks of a layout's first batch entry, as for a pattern.
void save_svg(const std::filesystem::path& path, const Layout& layout);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
