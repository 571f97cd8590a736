// utf8proc_NFC would do it in one call, but takes quadratic time to sort a run of accents.
#include "nfc.hpp"

#include <utf8cpp/utf8.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

namespace lm {
namespace {

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

/// Zero for all but accents.
int combining_class(int32_t point) { return utf8proc_get_property(point)->combining_class; }

/// Moves the decomposed `points` to the end of `text`.
void compose(std::vector<int32_t>& points, std::string& text) {
  for (auto end = points.begin(); end != points.end();) {
    const auto accents = std::find_if(end, points.end(), combining_class);
    end = std::find_if_not(accents, points.end(), combining_class);
    std::multimap<int, int32_t> sorted;  // keeps the order within a class
    for (auto at = accents; at != end; ++at) sorted.emplace(combining_class(*at), *at);
    std::transform(sorted.begin(), sorted.end(), accents, [](const auto& x) { return x.second; });
  }
  points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), kOptions));
  for (const char32_t point : points) utf8::append(point, text);
  points.clear();
}

}  // namespace

std::string nfc(std::string_view text) {
  std::string result;
  std::vector<int32_t> points;
  for (const auto* next = text.begin(); next != text.end();) {
    const auto point = static_cast<int32_t>(utf8::next(next, text.end()));
    // Neither joins what precedes it, though utf8proc 2.8 lets a Hangul syllable swallow U+11A7.
    if (point == '\n' || point == 0x11A7) compose(points, result);
    std::array<int32_t, 4> parts{};  // no character has more
    const auto count =
        utf8proc_decompose_char(point, parts.data(), parts.size(), kOptions, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  compose(points, result);
  return result;
}

}  // namespace lm
