#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <string_view>

namespace char_lm {
namespace {

/// The bytes in the UTF-8 character at the start of `text`; 0 if it is not valid.
size_t character_size(std::string_view text) {
  const auto byte = [&](size_t n) { return n < text.size() ? static_cast<uint8_t>(text[n]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < lowest || byte(1) > highest) return 0;
  for (size_t n = 2; n < size; ++n) {
    if (byte(n) >> 6 != 2) return 0;
  }
  return size;
}

/// What the bytes are, if they are plainly not UTF-8 text.
std::string_view foreign_encoding(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  return bytes.find('\0') == std::string_view::npos ? ""
                                                    : "UTF-16 or binary data (it has zero bytes)";
}

}  // namespace

Text read_text(const std::filesystem::path& path) {
  const auto refusal = [&](std::string_view reason) {
    return std::runtime_error(fmt::format("{}: {}", path.string(), reason));
  };
  std::ifstream file(path, std::ios::binary);
  if (!file) throw refusal(std::strerror(errno));
  if (std::filesystem::is_directory(path)) throw refusal("this is a directory, not a text file");
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  if (const auto encoding = foreign_encoding(bytes); !encoding.empty()) {
    throw refusal(fmt::format("this is {}; convert it to UTF-8", encoding));
  }

  Text text;
  std::map<std::string_view, int32_t> ids;
  std::string_view rest = bytes;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  while (!rest.empty()) {
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    const size_t size = character_size(rest);
    if (size == 0) {
      throw refusal(fmt::format("byte {} is not UTF-8; if this is Latin-1 or UTF-16, convert it",
                                bytes.size() - rest.size()));
    }
    const auto [entry, is_new] = ids.try_emplace(rest.substr(0, size), ids.size());
    if (is_new) text.alphabet.emplace_back(entry->first);
    text.ids.push_back(entry->second);
    rest.remove_prefix(size);
  }
  if (text.ids.empty()) throw refusal("the file is empty");
  return text;
}

}  // namespace char_lm
