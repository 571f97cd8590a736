// Products in groups as their kernels see them: c = a bᵀ, tile by tile.
#pragma once

#include "cuda/tile/global_matrix.cuh"

namespace blksprs::cuda {

/// What the groups divide, and so what the two factors are.
enum class GroupedForm {
  by_rows,         ///< x times weights [groups, in, out]
  by_rows_turned,  ///< x times weights that lie as [groups, out, in]
  by_depth         ///< aᵀ b
};

/// The rows of a tile, by which GroupStarts count them.
constexpr int kGroupedTileRows = 128;
/// The columns and the depth of a stage, on wgmma.
constexpr int kWgmmaTileCols = 256;
constexpr int kWgmmaTileDepth = 64;
/// The columns for every other GPU and type.
constexpr int kPlainTileCols = 64;

/// One for each group, and one for the end.
struct alignas(8) GroupStart {
  int row;
  int row_tile;
};

/// A matrix whose row r lies at `index[r]`, if there is an index.
template <class T>
struct IndexedRows {
  /// As a GlobalMatrix's, but only its first row is where it says.
  __device__ tile::GlobalMatrix<T> from(int row, int col) const {
    // Not by __ldg, which the compiler may move in front of its condition.
    const int place = index != nullptr && row < matrix.rows ? index[row] : row;
    return {matrix.at(place, col), 0, matrix.rows - row, matrix.cols - col};
  }
  /// The rows from `first` up to `end`, from a column on.
  __device__ IndexedRows part(int first, int end, int col) const {
    return {{matrix.at(index != nullptr ? 0 : first, col), matrix.row_stride, end - first,
             matrix.cols - col},
            index != nullptr ? index + first : nullptr};
  }

  tile::GlobalMatrix<T> matrix;
  const int32_t* index = nullptr;
};

struct GroupedTile {
  int group;
  /// The group's rows.
  int first;
  int end;
  /// Its corner in the result, or in the group's matrix of that.
  int top;
  int left;
};

template <class T = void>
struct GroupedProduct {
  __device__ int64_t tile_count(GroupedForm form) const {
    const int64_t down =
        form == GroupedForm::by_depth ? int64_t{groups} * row_tiles : starts[groups].row_tile;
    return down * col_tiles;
  }

  /// Neighbouring tiles share a group's operands, so that those leave memory only once.
  __device__ GroupedTile tile(GroupedForm form, int64_t index, int tile_cols) const {
    const int64_t down = index / col_tiles;
    const auto left = static_cast<int>(index - down * col_tiles) * tile_cols;
    if (form == GroupedForm::by_depth) {
      const auto group = static_cast<int>(down / row_tiles);
      return {group, starts[group].row, starts[group + 1].row,
              static_cast<int>(down % row_tiles) * kGroupedTileRows, left};
    }
    int group = 0;
    for (int high = groups; high - group > 1;) {
      const int middle = (group + high) / 2;
      (starts[middle].row_tile <= down ? group : high) = middle;
    }
    const GroupStart start = starts[group];
    return {group, start.row, starts[group + 1].row,
            start.row + static_cast<int>(down - start.row_tile) * kGroupedTileRows, left};
  }

  __device__ int depth(GroupedForm form, const GroupedTile& at) const {
    return form == GroupedForm::by_depth ? at.end - at.first : a.matrix.cols;
  }

  /// The tile's part of the result, from its row `first` on.
  __device__ IndexedRows<T> target(GroupedForm form, const GroupedTile& at, int first) const {
    if (form != GroupedForm::by_depth) return c.part(at.top + first, at.end, at.left);
    IndexedRows<T> own = c.part(at.top + first, c.matrix.rows, at.left);
    own.matrix.data += at.group * matrix_stride;
    return own;
  }

  IndexedRows<T> a;
  /// By rows, the first group's weights as they lie.
  IndexedRows<T> b;
  /// By depth, the first group's matrix.
  IndexedRows<T> c;
  /// From one group's matrix to the next, in whichever has them.
  int64_t matrix_stride;
  const GroupStart* starts;
  int groups;
  /// Of one group's matrix, by depth.
  int row_tiles;
  int col_tiles;
};

template <class T = void>
struct WgmmaGroupedProduct {
  TensorMap a;
  TensorMap b;
  GroupedProduct<T> product;
};

}  // namespace blksprs::cuda
