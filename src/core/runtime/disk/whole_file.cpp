#include "core/runtime/disk/whole_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/runtime/fail.hpp"

namespace blksprs {

WholeFile::WholeFile(std::string_view op, const std::filesystem::path& path)
    : op_(op), path_(path) {
  std::error_code absent;
  // A link stays a link.
  if (const auto target = canonical(path, absent); !absent) path_ = target;
  if (is_other(status(path_, absent)))
    fail(op_, "cannot write {}: it is not a regular file", path.string());
  draft_ = path_.parent_path() / formatted("blksprs-{:08x}.draft", std::random_device()());
  descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  require(descriptor_ >= 0);
  struct stat old {};
  if (stat(path_.c_str(), &old) == 0) fchmod(descriptor_, old.st_mode & 0777);
}

WholeFile::~WholeFile() {
  close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void WholeFile::require(bool succeeded) const {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  fail(op_, "cannot write {}: {}", path_.string(), reason);
}

void WholeFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    require(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void WholeFile::commit() {
  require(fsync(descriptor_) == 0);
  require(std::rename(draft_.c_str(), path_.c_str()) == 0);
  draft_.clear();
}

}  // namespace blksprs
