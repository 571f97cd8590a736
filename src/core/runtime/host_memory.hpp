// Tables and scratch arrays on the host are standard containers, whose bad_alloc becomes an Error.
#pragma once

#include <cstddef>
#include <new>
#include <string_view>

namespace blksprs {

/// `wanted` is a size, or says what the memory was for.
[[noreturn]] void fail_host_memory(std::string_view op, std::string_view wanted);

/// Whether `bytes` could be had, with enough to spare for the small objects that ops make and for
/// an Error's message. What grows in small steps asks now and then, so that none of those fails.
bool has_spare_host_memory(size_t bytes = 0);

template <class Make>
decltype(auto) in_host_memory(std::string_view op, std::string_view wanted, Make make) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    fail_host_memory(op, wanted);
  }
}

}  // namespace blksprs
