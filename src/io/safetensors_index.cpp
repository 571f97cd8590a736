// An index is JSON whose "weight_map" gives, for each tensor's name, the file that holds it.
#include <algorithm>
#include <set>

#include "core/runtime/fail.hpp"
#include "io/safetensors.hpp"

namespace blksprs::safetensors {
namespace {

namespace fs = std::filesystem;
using Event = Json::parse_event_t;

std::string text_of(std::string_view op, const fs::path& path) {
  std::ifstream file;
  const uint64_t size = open_regular(op, path, file);
  if (size > kLargestHeader)
    fail(op, "expected an index of at most {} bytes, got {}", kLargestHeader, size);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Only the name is checked. Links are followed, since a model hub's cache is made of them.
fs::path shard_path(std::string_view op, const fs::path& folder, const Json& name) {
  if (!name.is_string())
    fail(op, "expected each shard's name to be a string, got {}", name.type_name());
  const auto& text = name.get_ref<const std::string&>();
  const fs::path relative = text;
  if (text.empty() || text.find('\0') != std::string::npos || relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail(op, "expected each shard to lie in the index's folder, got {:.200}", name.dump());
  }
  return folder / relative.lexically_normal();
}

}  // namespace

std::map<fs::path, std::vector<std::string>> read_index(std::string_view op,
                                                        const fs::path& path) try {
  constexpr int kDeepest = 64;
  const std::string text = text_of(op, path);
  check_line_breaks(op, text);
  std::map<fs::path, std::vector<std::string>> shards;
  std::set<std::string> names;
  const std::string* name = nullptr;
  bool has_map = false;
  bool is_in_map = false;
  const auto is_kept = [&](int depth, Event event, const Json& parsed) {
    if (depth > kDeepest) fail(op, "expected JSON nested at most {} deep", kDeepest);
    if (depth == 1 && event == Event::key) has_map |= is_in_map = parsed == "weight_map";
    if (!is_in_map || depth == 0) return depth == 0;
    if (depth == 1) {
      if (event == Event::array_start || event == Event::value)
        fail(op, "expected the weight_map to be an object");
    } else if (event == Event::key) {
      const auto [entry, is_new] = names.insert(parsed.get<std::string>());
      if (!is_new) fail(op, "\"{:.200}\" comes twice", *entry);
      name = &*entry;
    } else {
      shards[shard_path(op, path.parent_path(), parsed)].push_back(*name);
    }
    return true;
  };
  std::ignore = Json::parse(text, is_kept);
  if (!has_map) fail(op, "expected an index of shards, got JSON without a weight_map");
  return shards;
} catch (const Json::exception& error) {
  fail(op, "expected an index of shards in JSON and UTF-8: {:.200}", error.what());
}

}  // namespace blksprs::safetensors
