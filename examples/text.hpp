// Text for the example programs. Each failure is a std::runtime_error with a one-line reason.
#pragma once

#include <utf8cpp/utf8.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace examples {

/// Without a byte order mark, and with LF for CRLF and CR. Throws, naming `source`, if the bytes
/// are not UTF-8 text or there are none.
std::string plain_text(std::string_view source, std::string_view bytes);

/// The plain text of a file.
std::string read_text(const std::filesystem::path& path);

/// Throws, naming `source`, unless the bytes are UTF-8.
void require_valid(std::string_view source, std::string_view bytes);

/// Calls `visit` with the bytes of each character of a valid text.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  for (const auto* next = text.begin(); next != text.end();) {
    const auto* start = next;
    utf8::next(next, text.end());
    visit(std::string_view(start, next));
  }
}

/// A valid character for a message, as "ß" (U+00DF), since some are invisible or look alike.
std::string described(std::string_view character);

}  // namespace examples
