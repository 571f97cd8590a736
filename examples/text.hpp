// Text for the example programs. Each failure is a std::runtime_error with a one-line reason.
#pragma once

#include <utf8cpp/utf8.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace examples {

/// Without a byte order mark, and with LF for CRLF and CR. Throws, naming `source`, if the bytes
/// are not UTF-8 text or there are none.
std::string plain_text(std::string_view source, std::string_view bytes);

/// The plain text of a file.
std::string read_text(const std::filesystem::path& path);

/// Throws, naming `source`, unless the bytes are UTF-8.
void require_valid(std::string_view source, std::string_view bytes);

/// Of a valid text.
std::vector<std::string_view> characters(std::string_view text);

/// A valid character for a message, as "ß" (U+00DF), since some are invisible or look alike.
std::string described(std::string_view character);

}  // namespace examples
