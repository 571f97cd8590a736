#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>

namespace examples {
namespace {

[[noreturn]] void refuse(std::string_view source, const std::string& reason) {
  throw std::runtime_error(std::string(source) + ": " + reason);
}

}  // namespace

std::string plain_text(std::string_view source, std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  for (size_t at = utf8::starts_with_bom(bytes) ? 3 : 0; at < bytes.size(); ++at) {
    if (!bytes.substr(at).starts_with("\r\n")) text += bytes[at] == '\r' ? '\n' : bytes[at];
  }
  require_valid(source, text);
  if (text.find('\0') != std::string::npos)
    refuse(source, "it has zero bytes, so it is not UTF-8 text");
  if (text.empty()) refuse(source, "it is empty");
  return text;
}

std::string read_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse(path.native(), std::strerror(errno));
  if (is_directory(path)) refuse(path.native(), "this is a directory, not a file");
  return plain_text(path.native(), std::string(std::istreambuf_iterator<char>(file), {}));
}

void require_valid(std::string_view source, std::string_view bytes) {
  const size_t fault = utf8::find_invalid(bytes);
  if (fault == std::string_view::npos) return;
  refuse(source,
         fmt::format(
             "line {} is not UTF-8; if this is UTF-16, Latin-1 or another encoding, convert it",
             1 + std::ranges::count(bytes.substr(0, fault), '\n')));
}

std::string described(std::string_view character) {
  const uint32_t point = utf8::peek_next(character.begin(), character.end());
  const bool is_control = point < 0x20 || (point >= 0x7F && point < 0xA0);
  return is_control ? fmt::format("U+{:04X}", point)
                    : fmt::format("\"{}\" (U+{:04X})", character, point);
}

}  // namespace examples
