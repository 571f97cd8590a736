#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace blksprs {

/// A folder of values that can be made again, which threads and processes share without locks. An
/// entry is one file, which appears whole or not at all, and holds its key and a checksum.
class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, size_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// Nothing if the entry is absent, unreadable or damaged.
  std::optional<std::string> find(std::string_view key) const;
  /// Then removes the entries that were used longest ago, until the rest fit. Other files in the
  /// folder are left alone. Throws if it cannot write.
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;
  void trim() const;

  std::filesystem::path folder_;
  size_t most_bytes_;
};

}  // namespace blksprs
