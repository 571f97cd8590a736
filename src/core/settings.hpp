// The state behind blksprs/runtime.hpp, as the back ends read it.
#pragma once

#include "blksprs/runtime.hpp"

namespace blksprs {

/// This thread's stream; null is the default stream.
CUstream_st* current_stream();

/// False when BLKSPRS_PLAIN_MEMORY is set: caching and NaN-filling would blind a sanitizer.
bool caching_enabled();
bool nan_fill_enabled();

/// Lets tests reach every tensor-core attention kernel: the most rows in a tile, or 0 to choose.
int& forced_attention_tile();

/// A byte that makes a NaN of every floating type.
constexpr int kNanByte = 0xFF;

}  // namespace blksprs
