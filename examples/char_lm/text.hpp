#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace char_lm {

/// A text as indices into its alphabet.
struct Text {
  std::vector<std::string> alphabet;  ///< each distinct character, in UTF-8
  std::vector<int32_t> ids;
};

/// Reads UTF-8, dropping a byte order mark and reading CRLF as LF.
/// Throws std::runtime_error with a one-line reason for anything else.
Text read_text(const std::filesystem::path& path);

}  // namespace char_lm
