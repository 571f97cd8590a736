// Text for the example programs. Each failure is a std::runtime_error with a one-line reason.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace utf8 {

std::string read_bytes(const std::filesystem::path& path);

/// Reads UTF-8, dropping a byte order mark and reading CRLF as LF. Refuses anything else.
std::string read_text(const std::filesystem::path& path);

/// Throws, naming `source`, unless the bytes are UTF-8.
void require_valid(std::string_view source, std::string_view bytes);

/// Of a valid text.
std::vector<std::string_view> characters(std::string_view text);

/// With U+FFFD for each broken sequence.
std::string repaired(std::string_view bytes);

}  // namespace utf8
