// A gradient to which many threads add.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// A number with 128 binary digits on each side of the point, in two's complement. Its sums are
/// exact, so their order does not matter.
struct FixedPoint {
  static constexpr int kWords = 4;
  static constexpr double kWord = 0x1p64;

  /// Leaves room for sums.
  __device__ static bool holds(double x) { return ::fabs(x) < 0x1p100; }

  /// Kernels hold many copies of it, so it is a short loop.
  __device__ void add(double x) {
    constexpr int kFractionDigits = 52;
    const uint64_t bits = __double_as_longlong(::fabs(x));
    // Where its last digit belongs.
    const int place = static_cast<int>(bits >> kFractionDigits) - 1023 - kFractionDigits + 128;
    const uint64_t digits = (bits << 12 >> 12 | 1ULL << kFractionDigits) >> min(max(-place, 0), 63);
    const int shift = max(place, 0) % 64;
    unsigned long long amount = digits << shift;
    unsigned long long next = digits >> 1 >> (63 - shift);
#pragma unroll 1
    for (int n = max(place, 0) / 64; n < kWords && (amount | next) != 0; ++n) {
      const unsigned long long old = atomicAdd(words + n, x < 0 ? -amount : amount);
      amount = next + (x < 0 ? old < amount : old + amount < old);
      next = 0;
    }
  }

  __device__ double value() const {
    const bool is_negative = words[kWords - 1] >> 63 != 0;
    bool carry = is_negative;
    double size = 0;
    for (const unsigned long long word : words) {
      const unsigned long long digit = (is_negative ? ~word : word) + carry;
      carry = carry && digit == 0;
      size = size / kWord + static_cast<double>(digit);
    }
    return (is_negative ? -size : size) * kWord;
  }

  unsigned long long words[kWords];
};

/// Each element is the sum of its value and, if there are `exact` parts, of that part.
template <class Scalar, bool kMayBeExact>
struct Sums {
  __device__ void add(int64_t offset, Scalar share) const {
    if (share == 0) return;
    if (kMayBeExact && exact != nullptr && FixedPoint::holds(share))
      return exact[offset].add(share);
    __builtin_assume(__isGlobal(values));
    atomicAdd(values + offset, share);
  }

  __device__ Scalar total(int64_t offset) const {
    return kMayBeExact && exact != nullptr ? values[offset] + exact[offset].value()
                                           : values[offset];
  }

  Scalar* values;
  FixedPoint* exact;
};

}  // namespace blksprs::cuda
