#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace blksprs {

/// A folder of values that can be made again, which threads and processes share. An entry is one
/// file, which appears whole or not at all, and holds its key and a checksum.
class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, size_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// Nothing if the entry is absent, unreadable or damaged.
  std::optional<std::string> find(std::string_view key) const;
  /// Then removes the entries that were used longest ago, until the rest fit. Other files in the
  /// folder are left alone. Throws if it cannot write.
  void store(std::string_view key, std::string_view value) const;

  /// While it lives, others who claim the same key wait, and can then find the value instead of
  /// making it too. It only saves work, so they go on after a minute, or if it cannot be had.
  class Claim {
   public:
    Claim(const DiskCache& cache, std::string_view key);
    ~Claim();
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

   private:
    std::filesystem::path path_;
    int file_ = -1;
  };

 private:
  void make_folder() const;
  std::filesystem::path path_of(std::string_view key) const;
  /// Returns the bytes that remain.
  uintmax_t trim() const;

  std::filesystem::path folder_;
  size_t most_bytes_;
};

}  // namespace blksprs
