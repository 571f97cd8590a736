// Byte-level BPE spells each byte as a printable character. Printable bytes of Latin-1 stand for
// themselves, and the others take the code points from 256 on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lm {

std::string spelled(std::string_view bytes);

/// None if the character spells no byte.
std::optional<uint8_t> byte_spelled_by(char32_t character);

/// None if one of the characters spells no byte.
std::optional<std::string> bytes_spelled_by(std::string_view spelling);

}  // namespace lm
