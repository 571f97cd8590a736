// What a multiprocessor holds, and what a kernel asks of it.
#pragma once

#include "core/runtime/portable.cuh"

namespace blksprs::cuda {

/// From the CUDA programming guide's table of compute capabilities.
struct Limits {
  /// Of the shared memory, the system keeps this much for each block.
  static constexpr int kKeptBytes = 1024;

  /// The most blocks with that much shared memory each. It is 0 if not even one fits.
  constexpr int blocks_that_fit(int bytes) const {
    return std::min(shared_bytes / (bytes + kKeptBytes), blocks);
  }

  int shared_bytes;
  int blocks;
  int threads;
};

/// The compute capability 8.6 is written 86. An unknown one gets the least of each limit.
constexpr Limits limits_of(int capability) {
  if (capability == 80) return {164 * 1024, 32, 2048};
  if (capability == 87) return {164 * 1024, 16, 1536};
  if (capability == 90 || capability / 10 == 10) return {228 * 1024, 32, 2048};
  if (capability == 110) return {228 * 1024, 24, 1536};
  if (capability == 89 || capability / 10 == 12) return {100 * 1024, 24, 1536};
  return {100 * 1024, 16, 1536};
}

#ifdef __CUDACC_RTC__
/// Those of the GPU that this source is compiled for.
constexpr Limits kLimits = limits_of(BLKSPRS_CAPABILITY);
#endif

/// The one capability that has TMA with wgmma.
constexpr int kHopper = 90;
/// Of its multiprocessors' shared memory, what is left beside barriers and small notes.
constexpr int kMostTileBytes = 226 * 1024;

/// What a block of a tiled kernel takes, and how many of those a multiprocessor must hold.
struct Footprint {
  constexpr bool fits(Limits limits) const {
    return blocks <= limits.blocks_that_fit(shared_bytes) && blocks * threads <= limits.threads;
  }

  int threads = 0;
  int blocks = 0;
  int shared_bytes = 0;
};

}  // namespace blksprs::cuda
