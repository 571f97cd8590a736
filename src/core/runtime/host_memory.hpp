// Tables and scratch arrays on the host are standard containers, whose bad_alloc becomes an Error.
#pragma once

#include <new>
#include <string_view>

namespace blksprs {

/// `wanted` is a size, or says what the memory was for.
[[noreturn]] void fail_host_memory(std::string_view op, std::string_view wanted);

template <class Make>
decltype(auto) in_host_memory(std::string_view op, std::string_view wanted, Make make) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    fail_host_memory(op, wanted);
  }
}

}  // namespace blksprs
