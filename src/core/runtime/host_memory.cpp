#include "core/runtime/host_memory.hpp"

#include <sys/sysinfo.h>
#include <cstdlib>

#include "blksprs/runtime.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {
namespace {

/// With swap space.
size_t installed_bytes() {
  struct sysinfo system {};
  sysinfo(&system);
  return (system.totalram + system.totalswap) * system.mem_unit;
}

}  // namespace

bool has_spare_host_memory(size_t bytes) {
  // Some systems grant any amount, and kill the process when it comes to use that.
  static const size_t installed = installed_bytes();
  if (bytes > installed) return false;
  constexpr size_t kSpare = 8 << 20;
  void* volatile block = std::malloc(bytes + kSpare);
  const bool has_room = block != nullptr;
  std::free(block);
  return has_room;
}

void fail_host_memory(std::string_view op, std::string_view wanted) {
  fail(op, "out of host memory: asked for {} with {} bytes in use", wanted,
       memory_stats(Device::cpu()).in_use);
}

}  // namespace blksprs
