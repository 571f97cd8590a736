#pragma once

#include <string>
#include <string_view>

namespace lm {

/// A valid text in Unicode's normal form C, which joins letters and their accents.
std::string nfc(std::string_view text);

}  // namespace lm
