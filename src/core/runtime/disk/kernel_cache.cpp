#include "blksprs/kernel_cache.hpp"

#include <cstdlib>
#include <mutex>

namespace blksprs {
namespace {

std::filesystem::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// So that a change of the working directory does not move the cache.
std::filesystem::path anchored(const std::filesystem::path& folder) {
  std::error_code unusable;
  return folder.empty() ? folder : absolute(folder, unusable);
}

std::filesystem::path default_folder() {
  if (const auto chosen = path_in("BLKSPRS_KERNEL_CACHE"); !chosen.empty())
    return chosen == "off" ? "" : anchored(chosen);
  if (const auto base = path_in("XDG_CACHE_HOME"); base.is_absolute())
    return base / "blksprs/kernels";
  const auto home = path_in("HOME");
  return home.is_absolute() ? home / ".cache/blksprs/kernels" : "";
}

std::mutex mutex;

/// Never destroyed, since the destructors of static objects may run ops.
KernelCache& current() {
  static auto* const cache = new KernelCache{default_folder()};
  return *cache;
}

}  // namespace

KernelCache kernel_cache() {
  const std::lock_guard lock(mutex);
  return current();
}

void set_kernel_cache(const KernelCache& cache) {
  const std::lock_guard lock(mutex);
  current() = {anchored(cache.folder), cache.max_bytes};
}

}  // namespace blksprs
