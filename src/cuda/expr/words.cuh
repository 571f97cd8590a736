// All that generated code learns at run time is a list of words: numbers, addresses and extents.
#pragma once

#include "cuda/tile/prelude.cuh"

namespace blksprs::cuda {

/// The first `kNear` words travel with a kernel's arguments.
template <int kNear>
struct Words {
  static constexpr int kNearWords = kNear;

  template <class T, int kIndex>
  __device__ T word() const {
    uint64_t bits = 0;
    if constexpr (kIndex < kNear) {
      bits = near[kIndex];
    } else {
      bits = __ldg(all + kIndex);
    }
    T value;
    memcpy(&value, &bits, sizeof(value));
    return value;
  }

  /// Null unless there are more than that.
  const uint64_t* all = nullptr;
  uint64_t near[std::max(kNear, 1)];
};

}  // namespace blksprs::cuda
