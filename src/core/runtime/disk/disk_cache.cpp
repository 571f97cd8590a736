#include "core/runtime/disk/disk_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <algorithm>
#include <chrono>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "core/runtime/disk/whole_file.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCacheOp = "kernel cache";
constexpr std::string_view kFilePrefix = "blksprs-";
constexpr std::string_view kExtension = ".kernel";
constexpr size_t kDigits = 16;

std::string hash_of(std::string_view bytes) {
  return formatted("{:016x}", std::hash<std::string_view>()(bytes));
}

/// What an entry holds between its checksum and its value.
std::string heading_of(std::string_view key) { return formatted("\n{}\n{}", key.size(), key); }

}  // namespace

fs::path DiskCache::path_of(std::string_view key) const {
  return folder_ / formatted("{}{}{}", kFilePrefix, hash_of(key), kExtension);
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

void DiskCache::make_folder() const {
  std::error_code error;  // writing a file reports the reason
  if (create_directories(folder_, error)) permissions(folder_, fs::perms::owner_all, error);
}

DiskCache::Claim::Claim(const DiskCache& cache, std::string_view key)
    : path_(cache.path_of(key).replace_extension(".claim.draft")) {
  using std::chrono::steady_clock;
  cache.make_folder();
  file_ = open(path_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  const auto deadline = steady_clock::now() + std::chrono::minutes(1);
  while (file_ >= 0 && flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

DiskCache::Claim::~Claim() {
  if (file_ < 0) return;
  unlink(path_.c_str());
  flock(file_, LOCK_UN);  // a forked child may hold the file open too
  close(file_);
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  make_folder();
  const std::string checked = heading_of(key).append(value);
  WholeFile file(kCacheOp, path_of(key));
  file.append(hash_of(checked));
  file.append(checked);
  file.commit();

  // Going through the folder each time would take quadratic time. So a process does that only once
  // it has used up its share of the room that it found there.
  constexpr uintmax_t kMostWriters = 16;
  static std::mutex mutex;
  static auto* const shares = new std::map<std::pair<fs::path, size_t>, uintmax_t>;
  const std::lock_guard lock(mutex);
  uintmax_t& share = (*shares)[{folder_, most_bytes_}];
  const uintmax_t bytes = kDigits + checked.size();
  share = bytes <= share ? share - bytes : (most_bytes_ - trim()) / kMostWriters;
}

uintmax_t DiskCache::trim() const {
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
    if (!path.filename().native().starts_with(kFilePrefix)) continue;
    const Entry entry{file->last_write_time(error), file->file_size(error), path};
    if (error) continue;
    if (path.extension() == kExtension) entries.push_back(entry);
    if (path.extension() == ".draft" && entry.used < long_ago)
      remove(path, error);  // of a killed writer
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t total = 0;
  uintmax_t kept = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_) {
      remove(entry.path, error);
    } else {
      kept = total;
    }
  }
  return kept;
}

}  // namespace blksprs
