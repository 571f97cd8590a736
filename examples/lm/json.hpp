// JSON from files that nobody has checked. Each failure is a std::runtime_error of one line, which
// starts with the file's name.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace lm {

using Json = nlohmann::json;

/// Throws unless the text of the file `source` is one JSON object, shallow enough to copy and
/// print.
Json parse_json(const std::string& source, std::string_view text);

}  // namespace lm
