#pragma once

#include <cstdint>

namespace blksprs::distributed {

/// A short stand-in for a list of numbers, by which ranks compare theirs.
struct Digest {
  void add(int64_t number) { value = (value + static_cast<uint32_t>(number) + 1) * 0x9E3779B1; }

  uint32_t value = 0;
};

}  // namespace blksprs::distributed
