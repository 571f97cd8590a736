// A boolean mask as bits.
#pragma once

#include <cstring>

#include "core/kernels/attention/attention.hpp"
#include "core/pattern/packed_bits.hpp"

namespace blksprs::cpu {

/// A bit for each byte that is not 0.
inline uint64_t bits_of(uint64_t eight) {
  constexpr uint64_t kLow = 0x7F7F7F7F7F7F7F7F;
  const uint64_t ones = ((((eight & kLow) + kLow) | eight) & ~kLow) >> 7;
  return ones * 0x0102040810204080 >> 56;  // the product gathers them in its top byte
}

inline PackedMask packed(const Tensor& flags) {
  const auto* const bytes = flags.data<const uint8_t>();
  const int64_t keys = flags.size(2);
  const auto word = [&](int64_t row, int64_t first, int64_t count) {
    std::array<uint64_t, 8> eights{};
    const uint8_t* own = bytes + row * keys + first;
    count == 64 ? std::memcpy(eights.data(), own, 64) : std::memcpy(eights.data(), own, count);
    uint64_t bits = 0;
    for (size_t n = 0; n < eights.size(); ++n) bits |= bits_of(eights[n]) << 8 * n;
    return bits;
  };
  return {packed_bits(flags.size(0) * flags.size(1), keys, word)};
}

}  // namespace blksprs::cpu
