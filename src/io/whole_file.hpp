#pragma once

#include <filesystem>
#include <string_view>

namespace blksprs {

/// Writes a file whole, or throws and leaves what was there.
void write_whole_file(std::string_view op, const std::filesystem::path& path,
                      std::string_view contents);

}  // namespace blksprs
