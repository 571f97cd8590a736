#include "io/whole_file.hpp"

#include <cerrno>
#include <fstream>
#include <random>

#include "core/fail.hpp"

namespace blksprs {

void write_whole_file(std::string_view op, const std::filesystem::path& path,
                      std::string_view contents) {
  const std::filesystem::path draft = formatted("{}.{:x}", path.string(), std::random_device()());
  std::error_code error;
  std::ofstream file(draft, std::ios::binary);
  file << contents;
  file.close();
  if (file) {
    std::filesystem::rename(draft, path, error);
    if (!error) return;
  } else {
    error.assign(errno, std::generic_category());
  }
  std::error_code ignored;
  std::filesystem::remove(draft, ignored);
  fail(op, "cannot write {}: {}", path.string(), error.message());
}

}  // namespace blksprs
