// Kernels that only move elements see them, or runs of them, as unsigned words.
#pragma once

#include <cstdint>

#include "blksprs/dtype.hpp"

namespace blksprs::cuda {

constexpr int kWidestWord = sizeof(uint4);

/// Calls `f` with a word of the element's size.
template <class F>
void with_word_type(DType dtype, F f) {
  switch (element_size(dtype)) {
    case 8: return f(uint64_t{});
    case 4: return f(uint32_t{});
    case 2: return f(uint16_t{});
    default: return f(uint8_t{});
  }
}

/// The same, but with the widest word if it divides `alignment`: the bitwise or of all the
/// addresses, strides and lengths involved, in bytes.
template <class F>
void with_word_type(DType dtype, uintptr_t alignment, F f) {
  alignment % kWidestWord == 0 ? f(uint4{}) : with_word_type(dtype, f);
}

inline uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace blksprs::cuda
