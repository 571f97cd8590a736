// Reads a boolean mask once, and writes its bits, and for each cell whether some or all are set.
//
// Tiling: a warp takes eight cells side by side, and each lane 16 keys of their 64 rows.
#pragma once

#include "cuda/attention/plan/pattern_program.cuh"
#include "cuda/tile/ptx.cuh"

namespace blksprs::cuda {

template <class = void>
__global__ void plan_pack_mask(const uint8_t* __restrict__ flags, int64_t cell_rows, int queries,
                               int keys, uint16_t* __restrict__ bits, MaskCell* cells) {
  constexpr int kSide = MaskCell::kSide;
  const int64_t cell_cols = ceil_div(keys, kSide);
  const int64_t warps_across = ceil_div(keys, 16 * kWarpSize);
  const int64_t cell_row = item_index() / kWarpSize / warps_across;
  if (cell_row >= cell_rows) return;
  const int key = (item_index() / kWarpSize % warps_across * kWarpSize + tile::lane_index()) * 16;
  const int top = cell_row % ceil_div(queries, kSide) * kSide;
  const int64_t first_row = cell_row / ceil_div(queries, kSide) * queries + top;
  const int count = max(min(keys - key, 16), 0);
  const int rows = key < cell_cols * kSide ? min(queries - top, kSide) : 0;

  uint32_t some = 0;
  uint32_t all = 0xFFFF;
  const auto pack_rows = [&](auto bits_at) {
#pragma unroll 16
    for (int n = 0; n < rows; ++n) {
      const uint32_t own = bits_at(flags + (first_row + n) * keys + key);
      bits[(first_row + n) * cell_cols * 4 + key / 16] = own;
      some |= own;
      all &= own;
    }
  };
  if (count == 16 && (reinterpret_cast<uintptr_t>(flags) | keys) % 16 == 0) {
    pack_rows([](const uint8_t* at) {
      const uint4 sixteen = __ldg(reinterpret_cast<const uint4*>(at));
      return bits_of({sixteen.x, sixteen.y}) | bits_of({sixteen.z, sixteen.w}) << 8;
    });
  } else {
    pack_rows([&](const uint8_t* at) { return packed(at, 1, count); });
  }
  const auto in_quad = [](bool holds) {
    return __ballot_sync(kAllLanes, holds) >> tile::lane_index() / 4 * 4 & 0xF;
  };
  const MaskCell cell{in_quad(some != 0) != 0, in_quad(all == (1U << count) - 1) == 0xF};
  if (rows > 0 && key % kSide == 0) cells[cell_row * cell_cols + key / kSide] = cell;
}

}  // namespace blksprs::cuda
