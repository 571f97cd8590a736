#include "spelling.hpp"

#include <utf8cpp/utf8.h>

#include <array>

namespace lm {
namespace {

struct Alphabet {
  std::array<char32_t, 256> characters{};
  std::array<std::optional<uint8_t>, 512> bytes{};
};

constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.characters[byte] = is_printable ? byte : spare++;
    alphabet.bytes[alphabet.characters[byte]] = std::optional<uint8_t>(byte);
  }
  return alphabet;
}();

}  // namespace

std::string spelled(std::string_view bytes) {
  std::string spelling;
  for (const uint8_t byte : bytes) utf8::append(kAlphabet.characters[byte], spelling);
  return spelling;
}

std::optional<uint8_t> byte_spelled_by(char32_t character) {
  return character < kAlphabet.bytes.size() ? kAlphabet.bytes[character] : std::nullopt;
}

std::optional<std::string> bytes_spelled_by(std::string_view spelling) {
  std::string bytes;
  for (const auto* next = spelling.begin(); next != spelling.end();) {
    const std::optional<uint8_t> byte = byte_spelled_by(utf8::next(next, spelling.end()));
    if (!byte) return std::nullopt;
    bytes += static_cast<char>(*byte);
  }
  return bytes;
}

}  // namespace lm
