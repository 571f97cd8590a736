#include "json.hpp"

#include <algorithm>
#include <stdexcept>

#include "../text.hpp"

namespace lm {
namespace {

/// Parsing and destroying are loops, but copying and printing recurse.
constexpr int kMaxDepth = 64;

bool is_deeper_than(int depth, const Json& json) {
  if (!json.is_structured()) return false;
  return depth == 0 || std::any_of(json.begin(), json.end(), [&](const Json& member) {
           return is_deeper_than(depth - 1, member);
         });
}

}  // namespace

Json parse_json(const std::string& source, std::string_view text) {
  const auto refusal = [&](const std::string& reason) {
    return std::runtime_error(source + ": " + reason);
  };
  if (text.starts_with("version https://git-lfs"))
    throw refusal("this is a Git LFS pointer, not the file; run git lfs pull");
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception& error) {
    throw refusal(utf8::replace_invalid(std::string_view(error.what()).substr(0, 200)));
  }
  if (!json.is_object()) throw refusal("expected one JSON object");
  if (is_deeper_than(kMaxDepth, json))
    throw refusal("expected at most " + std::to_string(kMaxDepth) + " levels of nesting");
  return json;
}

}  // namespace lm
