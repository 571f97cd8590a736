// Products in groups as their kernels see them: c = a bᵀ, tile by tile.
#pragma once

#include "cuda/expr/words.cuh"
#include "cuda/tile/global_matrix.cuh"

namespace blksprs::cuda {

/// What the groups divide, and so what the two factors are.
enum class GroupedForm {
  by_rows,         ///< x times weights [groups, in, out]
  by_rows_turned,  ///< x times weights that lie as [groups, out, in]
  by_depth         ///< aᵀ b
};

/// What a gated layer does to a product by rows on its way out. See exits.cuh.
enum class Gating { none, forward, backward };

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
  __device__ uint32_t tile_count(GroupedForm form) const {
    return col_tiles * static_cast<uint32_t>(form == GroupedForm::by_depth
                                                 ? groups * row_tiles
                                                 : starts[groups].row_tile);
  }

  /// A group's tiles lie in bands, each of which is taken column by column. So the tiles that run
  /// at once share their operands, and those leave memory seldom.
  __device__ GroupedTile tile(GroupedForm form, uint32_t index, int tile_cols) const {
    constexpr uint32_t kBand = 16;
    const bool is_by_depth = form == GroupedForm::by_depth;
    const uint32_t down = index / col_tiles;
    const int group = is_by_depth ? down / row_tiles : group_of(down);
    const GroupStart start = starts[group];
    const GroupStart end = starts[group + 1];
    const uint32_t first = is_by_depth ? group * row_tiles : start.row_tile;
    const uint32_t band = (down - first) / kBand * kBand;
    const uint32_t height = min(kBand, (is_by_depth ? row_tiles : end.row_tile - first) - band);
    const uint32_t within = index - (first + band) * col_tiles;
    return {
        group, start.row, end.row,
        (is_by_depth ? 0 : start.row) + static_cast<int>(band + within % height) * kGroupedTileRows,
        static_cast<int>(within / height) * tile_cols};
  }

  __device__ int group_of(int row_tile) const {
    int group = 0;
    for (int high = groups; high - group > 1;) {
      const int middle = (group + high) / 2;
      (starts[middle].row_tile <= row_tile ? group : high) = middle;
    }
    return group;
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

using GateWords = Words<8>;

template <class T = void>
struct GateArguments {
  /// Each row's gates and then what they multiply, contiguous. Forward it may be null.
  T* before = nullptr;
  /// One for each row, or null.
  const float* factors = nullptr;
  /// [column tiles, rows], or null.
  float* dfactors = nullptr;
  GateWords words{};
};

template <class T = void>
struct WgmmaGroupedProduct {
  TensorMap a;
  TensorMap b;
  GroupedProduct<T> product;
  /// Whether rows are added to the result, atomically, and not written.
  bool adds;
  GateArguments<T> gate;
};

}  // namespace blksprs::cuda
