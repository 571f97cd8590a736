#include "core/runtime/disk/disk_cache.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <vector>

#include "core/runtime/disk/whole_file.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOp = "kernel cache";
constexpr std::string_view kPrefix = "blksprs-";
constexpr std::string_view kExtension = ".kernel";
constexpr size_t kDigits = 16;

std::string hash_of(std::string_view bytes) {
  return formatted("{:016x}", std::hash<std::string_view>()(bytes));
}

/// What an entry holds between its checksum and its value.
std::string heading_of(std::string_view key) { return formatted("\n{}\n{}", key.size(), key); }

}  // namespace

fs::path DiskCache::path_of(std::string_view key) const {
  return folder_ / formatted("{}{}{}", kPrefix, hash_of(key), kExtension);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const fs::path path = path_of(key);
  std::error_code error;
  const uintmax_t size = file_size(path, error);
  if (error || size < kDigits || size > most_bytes_) return std::nullopt;
  std::string entry(size, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), std::ssize(entry));
  const std::string_view checked = std::string_view(entry).substr(kDigits);
  const std::string heading = heading_of(key);
  if (!entry.starts_with(hash_of(checked)) || !checked.starts_with(heading)) return std::nullopt;
  last_write_time(path, fs::file_time_type::clock::now(), error);  // marks it as used
  return std::string(checked.substr(heading.size()));
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  std::error_code error;  // writing the file reports the reason
  if (create_directories(folder_, error)) permissions(folder_, fs::perms::owner_all, error);
  const std::string checked = heading_of(key).append(value);
  WholeFile file(kOp, path_of(key));
  file.append(hash_of(checked));
  file.append(checked);
  file.commit();
  trim();
}

void DiskCache::trim() const {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;  // another process may remove any file at any time
  for (fs::directory_iterator file(folder_, error), end; file != end; file.increment(error)) {
    const fs::path& path = file->path();
    if (!path.filename().native().starts_with(kPrefix)) continue;
    const Entry entry{file->last_write_time(error), file->file_size(error), path};
    if (error) continue;
    if (path.extension() == kExtension) entries.push_back(entry);
    if (path.extension() == ".draft" && entry.used < long_ago)
      remove(path, error);  // of a killed writer
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_) remove(entry.path, error);
  }
}

}  // namespace blksprs
