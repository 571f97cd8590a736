#include "core/runtime/host_memory.hpp"

#include <cstdlib>

#include "blksprs/runtime.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {

bool has_spare_host_memory(size_t bytes) {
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
