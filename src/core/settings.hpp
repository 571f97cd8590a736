// The state behind blksprs/runtime.hpp, as the back ends read it.
#pragma once

#include <atomic>

#include "blksprs/runtime.hpp"

namespace blksprs {

/// False when BLKSPRS_PLAIN_MEMORY is set: caching and NaN-filling would blind a sanitizer.
bool caching_enabled();
bool nan_fill_enabled();

/// This thread's TileGuard, or 0.
int forced_tile();
/// True when BLKSPRS_MMA_SYNC is set. Tests change it, to reach both families of kernels in one
/// run.
std::atomic<bool>& mma_sync_forced();

/// A byte that makes a NaN of every floating type.
constexpr int kNanByte = 0xFF;

}  // namespace blksprs
