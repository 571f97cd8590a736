#include "utf8.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>

namespace utf8 {
namespace {

/// A character, or as much of one as is right.
struct Sequence {
  size_t size;
  bool is_whole;
};

Sequence first_of(std::string_view text) {
  const auto byte = [&](size_t n) { return n < text.size() ? static_cast<uint8_t>(text[n]) : 0; };
  const int lead = byte(0);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < lowest || byte(1) > highest) return {1, false};
  for (size_t n = 2; n < size; ++n) {
    if (byte(n) >> 6 != 2) return {n, false};
  }
  return {size, true};
}

/// What the bytes are, if they are plainly not UTF-8 text.
std::string foreign_encoding(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  return bytes.find('\0') == std::string_view::npos ? ""
                                                    : "UTF-16 or binary data (it has zero bytes)";
}

[[noreturn]] void refuse(std::string_view source, const std::string& reason) {
  throw std::runtime_error(std::string(source) + ": " + reason);
}

}  // namespace

std::string plain_text(std::string_view source, std::string_view bytes) {
  if (const std::string encoding = foreign_encoding(bytes); !encoding.empty())
    refuse(source, "this is " + encoding + "; convert it to UTF-8");
  std::string text;
  for (size_t at = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < bytes.size(); ++at) {
    if (!bytes.substr(at).starts_with("\r\n")) text += bytes[at] == '\r' ? '\n' : bytes[at];
  }
  require_valid(source, text);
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
  for (size_t at = 0; at < bytes.size();) {
    const Sequence next = first_of(bytes.substr(at));
    if (!next.is_whole) {
      refuse(source, "line " + std::to_string(1 + std::ranges::count(bytes.substr(0, at), '\n')) +
                         " is not UTF-8; if this is Latin-1 or another encoding, convert it");
    }
    at += next.size;
  }
}

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> all;
  for (; !text.empty(); text.remove_prefix(all.back().size()))
    all.push_back(text.substr(0, first_of(text).size));
  return all;
}

std::string described(std::string_view character) {
  unsigned point = character[0] & (character.size() == 1 ? 0x7F : 0x7F >> character.size());
  for (const char byte : character.substr(1)) point = point << 6 | (byte & 0x3F);
  std::array<char, 12> number{};
  std::snprintf(number.data(), number.size(), "U+%04X", point);
  const bool is_control = point < 0x20 || (point >= 0x7F && point < 0xA0);
  return is_control ? number.data() : '"' + std::string(character) + "\" (" + number.data() + ')';
}

std::string repaired(std::string_view bytes) {
  std::string text;
  for (const std::string_view sequence : characters(bytes))
    text += first_of(sequence).is_whole ? sequence : "\uFFFD";
  return text;
}

}  // namespace utf8
