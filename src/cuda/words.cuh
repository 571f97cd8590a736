#pragma once

#include <cstdint>

#include "blksprs/dtype.hpp"

namespace blksprs::cuda {

/// Calls `f` with an unsigned integer as wide as an element, for kernels that only move elements.
template <class F>
void with_word_type(DType dtype, F f) {
  switch (element_size(dtype)) {
    case 8: return f(uint64_t{});
    case 4: return f(uint32_t{});
    case 2: return f(uint16_t{});
    default: return f(uint8_t{});
  }
}

}  // namespace blksprs::cuda
