// values[n, i, j] <-> dense[batch, row S + i, col S + j], for block sizes S of 1, 2 and 4. The list
// of such blocks is larger than their values, so a bit for each place says where they are.
//
// Tiling: a warp walks along a stretch of a block row, and a lane takes every 32nd word of it.
#pragma once

#include "cuda/sparse/arguments.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/values.cuh"

namespace blksprs::cuda {

template <class = void>
__global__ void rank_blocks(LayoutView layout, int64_t count, int ranks_in_row, RankedBits* ranks) {
  const int64_t item = item_index();
  if (item >= count) return;
  const int first_col = item % ranks_in_row * 32;
  const auto [first, end] = layout.from_col(layout.row(0, item / ranks_in_row), first_col);
  uint32_t bits = 0;
  for (int n = first; n < end && layout.block_cols[n] - first_col < 32; ++n)
    bits |= 1U << layout.block_cols[n] - first_col;
  ranks[item] = {bits, first};
}

template <class Word, int kSize, bool kToDense>
__global__ void move_tiny_blocks(TinyBlocks blocks, Word* values, u128 fill_bits, Word* dense) {
  constexpr int kColumns = TinyBlocks::columns_for(sizeof(Word), kSize);
  await_last_kernel();
  if (item_index() / kWarpSize >= blocks.warps) return;
  const auto warp = static_cast<uint32_t>(item_index() / kWarpSize);
  const uint32_t block_row = warp / blocks.warps_in_row;
  const int64_t top = int64_t{block_row % blocks.rows_per_batch} * kSize;
  const int left = warp % blocks.warps_in_row * kColumns * kWarpSize + threadIdx.x % kWarpSize;
  const int rows = min(blocks.rows - top, int64_t{kSize});
  const int cols = min(blocks.cols - left, int64_t{kColumns * kWarpSize});
  const int log_width = kSize == 1 ? 0 : blocks.log_width;
  const RankedBits* const ranks = blocks.ranks + int64_t{block_row} * blocks.ranks_in_row;
  dense += block_row / blocks.rows_per_batch * blocks.batch_stride + top * blocks.row_stride + left;
  values += left & ((1 << log_width) - 1);

  int positions[kColumns];
#pragma unroll
  for (int n = 0; n < kColumns; ++n) {
    const int place = (left + n * kWarpSize) >> log_width;
    const RankedBits own = place / 32 < blocks.ranks_in_row ? ranks[place / 32] : RankedBits{};
    const uint32_t bit = 1U << (place & 31);
    positions[n] = (own.bits & bit) != 0 ? own.first + __popc(own.bits & (bit - 1)) : -1;
  }
  const auto stored = [&](int n, int r) -> Word& {
    return values[(int64_t{positions[n]} * kSize + r) << log_width];
  };
  const auto for_each = [&](auto f) {
#pragma unroll
    for (int n = 0; n < kColumns; ++n) {
#pragma unroll
      for (int r = 0; r < kSize; ++r)
        f(n, r, r < rows && n * kWarpSize < cols, dense[r * blocks.row_stride + n * kWarpSize]);
    }
  };
  Pack<Word, kSize> words[kColumns];
  for_each([&](int n, int r, bool is_inside, const Word& place) {
    words[n][r] = reinterpret_cast<const Word&>(fill_bits);
    if (is_inside && positions[n] >= 0) words[n][r] = kToDense ? stored(n, r) : place;
  });
  for_each([&](int n, int r, bool is_inside, Word& place) {
    if (kToDense && is_inside) place = words[n][r];
    if (kToDense || positions[n] < 0) return;
    if (log_width > 0) stored(n, r) = words[n][r];
    if (log_width == 0 && r == 0) reinterpret_cast<Pack<Word, kSize>&>(stored(n, 0)) = words[n];
  });
}

}  // namespace blksprs::cuda
