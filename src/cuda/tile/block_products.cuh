// Products of tiles in shared memory, for kernels that are written once for every type and GPU.
// Each of a block's warps holds 16 rows of the result. The instructions are wgmma, mma.sync, or
// those of wide_products.cuh.
#pragma once

#include "cuda/tile/padded_tile.cuh"
#include "cuda/tile/wgmma.cuh"
#include "cuda/tile/wide_products.cuh"

namespace blksprs::cuda::tile {

/// A warp starts copying `kRows` rows into a tile, from `first_row` down. Lane n has the address of
/// the n-th, and knows whether it `exists`. Zeros stand for the others, and follow the first `cols`
/// columns.
template <int kRows, int kCols, class Tile, class T>
__device__ void gather_rows(const Tile& tile, uint32_t first_row, const T* own_row, bool exists,
                            int cols) {
  constexpr int kGrain = 16 / sizeof(T);
  // Eight lanes take a line of 128 bytes.
  const int lane_row = lane_index() / 8;
  const int lane_col = lane_index() % 8 * kGrain;
  const uint32_t existing = __ballot_sync(kAllLanes, exists) >> lane_row;
  const uint32_t within = kRows < 8 ? first_row % 8 : 0;
#pragma unroll
  for (int row = 0; row < kRows; row += 4) {
    const T* source =
        lane_col + reinterpret_cast<const T*>(__shfl_sync(
                       kAllLanes, reinterpret_cast<uintptr_t>(own_row), row + lane_row));
#pragma unroll
    for (int col = 0; col < kCols; col += 8 * kGrain) {
      copy_or_clear(
          tile.address(row, col, within + lane_row, lane_col) + (first_row - within) * Tile::kPitch,
          source + col, (existing >> row & 1) != 0 && lane_col + col < cols);
    }
  }
}

/// With `kOnWgmma` the block is one warpgroup, unless every left side is in registers. For f32 and
/// f64, depths and widths are multiples of 32.
template <class T, bool kOnWgmma>
struct BlockProducts {
  static constexpr bool kIsWide = sizeof(T) > 2;

  template <int kRows, int kCols>
  using Tile =
      std::conditional_t<kIsWide, PaddedTile<T, kRows, kCols>, SharedTile<T, kRows, kCols>>;
  template <int kCols>
  using Sums = Accumulator<16, kCols, ComputeType<T>>;
  /// Sums as the left side of another product.
  template <int kCols>
  using Factors = std::conditional_t<kIsWide, Sums<kCols>, RegisterTile<T, 16, kCols>>;

  /// A tile, or its transpose, as the left side.
  template <class Tile>
  __device__ static auto rows_of(const Tile& tile) {
    return tile.view(kOnWgmma ? 0 : 16 * warp_index());
  }
  template <class Tile>
  __device__ static auto columns_of(const Tile& tile) {
    return tile.transposed(0, kOnWgmma ? 0 : 16 * warp_index());
  }

  /// Starts sums += a bᵀ, or sums = a bᵀ unless it `kAdds`.
  template <int kDepth, bool kAdds, int kCols, class Left, class Right>
  __device__ static void start(Sums<kCols>& sums, const Left& a, const Right& b) {
    // What they held before then needs no registers.
    if constexpr (!kAdds) sums = kOnWgmma ? Sums<kCols>(Unset{}) : Sums<kCols>();
    if constexpr (kOnWgmma) {
      start_adding<kDepth, kAdds>(sums, a, b);
    } else if constexpr (kIsWide) {
      multiply_wide<kDepth>(sums, a, b);
    } else {
      multiply<kDepth>(sums, a, b);
    }
  }

  /// As `await_products`.
  template <int kPending = 0, class... Finished>
  __device__ static void await(Finished&... finished) {
    if constexpr (kOnWgmma) await_products<kPending>(finished...);
  }

  /// A barrier, after which products see what any thread has stored.
  __device__ static void meet() {
    if constexpr (kOnWgmma) publish_shared();
    __syncthreads();
  }

  /// The same, and what any has copied, but for its last `kPending` groups.
  template <int kPending>
  __device__ static void meet_after_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
    meet();
  }

  /// Each warp writes its rows.
  template <class Tile, class Rows>
  __device__ static void store(const Tile& tile, const Rows& rows) {
    if constexpr (kOnWgmma) {
      tile::store(tile.view(16 * warp_index()), rows);
    } else {
      tile.store(16 * warp_index(), rows);
    }
  }

 private:
  template <int kDepth, int kCols, class Left, class Right>
  __device__ static void multiply_wide(Sums<kCols>& sums, const Left& a, const Right& b) {
    constexpr bool kIsInRegisters = std::is_same_v<Left, Sums<kDepth>>;
#pragma unroll(kIsInRegisters ? kDepth / kSliceDepth : 1)
    for (int first = 0; first < kDepth; first += kSliceDepth) {
      const auto depth = [&](int n) { return first + sums.first_col() + sums.col_step(n); };
      multiply_slices<kSliceDepth, Digits::all>(
          sums,
          [&](int r, int n) {
            if constexpr (kIsInRegisters) {
              return a.values[r][first / 4 + n];
            } else {
              return a.at(sums.row(r), depth(n));
            }
          },
          [&](int row, int n) { return b.at(row, depth(n)); });
    }
  }
};

}  // namespace blksprs::cuda::tile
