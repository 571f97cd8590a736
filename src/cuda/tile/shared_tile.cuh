// Tiles of f16 or bf16 in shared memory, and their ways in and out.
#pragma once

#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda::tile {

/// A shared tile from (first_row, first_col) on, or the transpose of that, as a side of a product.
template <class Tile, bool kTransposed>
struct TileView {
  using Element = typename Tile::Element;

  /// The row of a quarter that this lane addresses, in the fragment at (row, col) of the view.
  template <Role kRole>
  __device__ uint32_t row_address(int row, int col) const {
    // A left fragment's second quarter lies below its first, and a right one's beside it.
    constexpr bool kDownFirst = (kRole == Role::left) != kTransposed;
    const int second = lane_index() & 8;
    const int third = lane_index() / 16 * 8;
    return tile.address(
        first_row + (kTransposed ? col : row), first_col + (kTransposed ? row : col),
        lane_index() % 8 + (kDownFirst ? second : third), kDownFirst ? third : second);
  }

  template <Role kRole>
  __device__ Fragment fragment(int row, int col) const {
    return load_fragment<kTransposed>(row_address<kRole>(row, col));
  }

  Tile tile;
  int first_row;
  int first_col;
};

/// Panels of up to 64 columns, in which the 16-byte pieces of each row are permuted by an xor, so
/// that eight rows of one column fall into different banks: the 32-, 64- and 128-byte swizzles of
/// TMA and wgmma. The last panel need not be full. Global matrices must have 16-byte aligned rows
/// and a multiple of 8 columns.
template <class T, int kRows, int kCols, int kPanelCols = std::min(kCols, 64)>
class SharedTile {
 public:
  using Element = T;
  template <bool kTransposed>
  using View = TileView<SharedTile, kTransposed>;
  static constexpr int kBytes = kRows * round_up(kCols, kPanelCols) * 2;
  static constexpr uint32_t kPitch = 2 * kPanelCols;
  static constexpr uint32_t kPanelBytes = kRows * kPitch;

  __device__ explicit SharedTile(uint32_t base) : base_(base) {}

  __device__ View<false> view(int row = 0, int col = 0) const { return {*this, row, col}; }
  __device__ View<true> transposed(int row = 0, int col = 0) const { return {*this, row, col}; }

  /// With a multiple of 8 as its first row.
  __device__ SharedTile from_row(int row) const { return SharedTile(corner(row, 0)); }

  /// Where (row, col) would lie without the permutation, which TMA and wgmma apply themselves.
  __device__ uint32_t corner(int row, int col) const { return base_ + offset(row, col); }
  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t col) {
    return col / kPanelCols * kPanelBytes + row * kPitch + col % kPanelCols * 2;
  }

  /// The block's threads start copying the top left of `source`. What lies outside it is zero.
  template <int kThreads, Reuse kReuse = Reuse::likely>
  __device__ void load_async(const GlobalMatrix<T>& source) const {
    for_each_piece<kRows, kCols, kThreads>(threadIdx.x, 0, source, copy_async<kReuse>);
  }

  /// The same by one warp, in which lane n names the `row` of `source` for the tile's row n. A
  /// negative one gives zeros.
  template <Reuse kReuse>
  __device__ void gather_async(const GlobalMatrix<T>& source, int row) const {
    constexpr int kPieces = kPanelCols / 8;
    const int lane_row = lane_index() / kPieces;
    const int lane_col = lane_index() % kPieces * 8;
#pragma unroll
    for (int first = 0; first < kRows; first += kWarpSize / kPieces) {
      const int own = __shfl_sync(kAllLanes, row, first + lane_row);
#pragma unroll
      for (int col = 0; col < kCols; col += kPanelCols) {
        copy_async<kReuse>(address(first, col, lane_row, lane_col),
                           source.at(max(own, 0), col + lane_col),
                           own >= 0 && col + lane_col < source.cols);
      }
    }
  }

  /// A warp writes its tile, from `first_row` down.
  template <int kWarpRows, int kWarpCols>
  __device__ void store(int first_row, const RegisterTile<T, kWarpRows, kWarpCols>& tile,
                        int first_col = 0) const {
#pragma unroll
    for (int r = 0; r < kWarpRows / 8; ++r) {
#pragma unroll
      for (int c = 0; c < kWarpCols / 8; ++c) {
        shared_at<uint32_t>(address(first_row + 8 * r, first_col + 8 * c, lane_index() / 4,
                                    lane_index() % 4 * 2)) = tile.pair(r, c);
      }
    }
  }

  /// A warp writes its rows to `target`, which starts at the tile's first row. They pass through
  /// its own rows of this tile, to leave in whole 16-byte pieces. Unless they fill their last
  /// panel, `target` must end with them.
  template <int kWarpRows, int kWarpCols>
  __device__ void write_through(int first_row, const RegisterTile<T, kWarpRows, kWarpCols>& rows,
                                const GlobalMatrix<T>& target) const {
    __syncwarp();  // every lane has read what these rows held
    store(first_row, rows);
    __syncwarp();
    for_each_piece<kWarpRows, kWarpCols, 32>(lane_index(), first_row, target.from(first_row),
                                             [](uint32_t piece, T* global, bool inside) {
                                               if (inside)
                                                 *reinterpret_cast<uint4*>(global) =
                                                     shared_at<uint4>(piece);
                                             });
  }

  template <int kWarpRows, int kWarpCols>
  __device__ void write_through(int first_row, const Accumulator<kWarpRows, kWarpCols>& sums,
                                const GlobalMatrix<T>& target) const {
    in_parts<kCols>(sums, [&]<int kPart>(const Accumulator<kWarpRows, kPart>& part, int col) {
      write_through(first_row, RegisterTile<T, kWarpRows, kPart>(part), target.from(0, col));
    });
  }

  /// Element (row + lane_row, col + lane_col); the terms of each sum share no bit. Keeping them
  /// apart lets the compiler fold the constant ones into the instruction.
  __device__ uint32_t address(int row, int col, int lane_row, int lane_col) const {
    const auto in_panel = [](uint32_t r, uint32_t c) {
      return r * kPitch + (c * 2 ^ r % 8 * kPitch / 128 * 16);
    };
    return base_ + (static_cast<uint32_t>(col) / kPanelCols * kRows + (row & ~7)) * kPitch +
           (in_panel(lane_row, lane_col) ^ in_panel(row & 7, col & (kPanelCols - 1)));
  }

 private:
  /// Calls `f(shared address, global address, inside)` for a thread's 16-byte pieces of the rows
  /// from `first_row`, which match the top of `matrix`.
  template <int kPartRows, int kPartCols, int kThreads, class F>
  __device__ void for_each_piece(int thread, int first_row, const GlobalMatrix<T>& matrix,
                                 F f) const {
    constexpr int kPieces = kPanelCols / 8;
    constexpr int kRowsPerPass = kThreads / kPieces;
    static_assert(kPartRows % kRowsPerPass == 0);
    const int lane_row = thread / kPieces;
    const int lane_col = thread % kPieces * 8;
    const GlobalMatrix<T> own = matrix.from(lane_row, lane_col);
    T* global = own.data;
#pragma unroll
    for (int row = 0; row < kPartRows; row += kRowsPerPass) {
#pragma unroll
      for (int col = 0; col < kPartCols; col += kPanelCols) {
        f(address(first_row + row, col, lane_row, lane_col), global + col,
          row < own.rows && col < own.cols);
      }
      global += kRowsPerPass * matrix.row_stride;
    }
  }

  uint32_t base_;
};

}  // namespace blksprs::cuda::tile
