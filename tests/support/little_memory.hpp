#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace blksprs::testing {

/// Lets the process map only 64 MiB more, for a scope.
class LittleMemory {
 public:
  LittleMemory() {
    rlim_t pages = 0;
    REQUIRE(static_cast<bool>(std::ifstream("/proc/self/statm") >> pages));
    getrlimit(RLIMIT_AS, &usual_);
    const rlimit lower{std::min(pages * getpagesize() + (64 << 20), usual_.rlim_max),
                       usual_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_AS, &lower) == 0);
  }
  ~LittleMemory() { setrlimit(RLIMIT_AS, &usual_); }
  LittleMemory(const LittleMemory&) = delete;
  LittleMemory& operator=(const LittleMemory&) = delete;

 private:
  rlimit usual_{};
};

}  // namespace blksprs::testing
