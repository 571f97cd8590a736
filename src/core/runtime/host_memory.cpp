#include "core/runtime/host_memory.hpp"

#include "blksprs/runtime.hpp"
#include "core/runtime/fail.hpp"

namespace blksprs {

void fail_host_memory(std::string_view op, std::string_view wanted) {
  fail(op, "out of host memory: asked for {} with {} bytes in use", wanted,
       memory_stats(Device::cpu()).in_use);
}

}  // namespace blksprs
