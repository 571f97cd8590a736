#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace blksprs {

/// Writes a draft beside a file, and puts it in the file's place once it is whole and on the disk.
/// Until then, whatever happens, the file is as it was.
class WholeFile {
 public:
  WholeFile(std::string_view op, const std::filesystem::path& path);
  /// Removes a draft that was not committed.
  ~WholeFile();
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;

  void append(std::string_view bytes);
  void commit();

 private:
  /// Throws with errno's reason.
  void require(bool succeeded) const;

  std::string_view op_;
  std::filesystem::path path_;
  std::filesystem::path draft_;
  int descriptor_ = -1;
};

}  // namespace blksprs
