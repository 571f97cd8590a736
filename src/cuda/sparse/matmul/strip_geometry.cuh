// A product in which one of the three matrices is sparse, cut into strips: wide × narrowᵀ. The
// narrow side lies within one row of a layout, and all of the wide side shares its loads. The row's
// blocks are gathered in pieces of up to 64: along the depth if a factor is sparse, and along the
// wide side if the result is.
#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/sparse/layout_view.cuh"
#include "cuda/tile/batch_offsets.cuh"
#include "cuda/tile/task_queue.cuh"

namespace blksprs::cuda {

constexpr int kStripWidth = 256;
constexpr int kMostNarrow = 128;
/// The depth of one stage, and the longest piece of a block.
constexpr int kStep = 64;

struct Strip {
  int batch;
  /// Where each side starts in the result; the wide one unless it is gathered.
  int narrow;
  int wide;
  int first_piece;
  int piece_count;
  int first_step;
  /// Among the dense factors' matrices.
  int wide_matrix;
  int narrow_matrix;
};

/// A place in a factor, whichever of its axes is adjacent.
struct Corner {
  int matrix;
  int outer;
  int depth;

  /// From here zeros arrive.
  __device__ static Corner outside() { return {0, -kMostNarrow, -kStep}; }
};

/// What both kinds of strips know. The layout's rows are the narrow sides, and its pieces are
/// numbered in the order of its list.
struct StripGeometry {
  StripGeometry(const Context& context, const SparseProduct& product);

  constexpr int narrow_side() const { return std::min(layout.size(), int{kMostNarrow}); }
  constexpr int narrows_per_block() const { return layout.size() / narrow_side(); }
  constexpr int log_piece() const { return std::min(layout.log_size, 6); }
  /// The number of pieces in so many blocks.
  constexpr int pieces_in(int blocks) const { return blocks << (layout.log_size - log_piece()); }
  __device__ int entry_of(int piece) const { return piece >> (layout.log_size - log_piece()); }
  __device__ int within_block(int piece) const { return (piece & (pieces_in(1) - 1)) * kStep; }
  __device__ int stored_block(int piece) const { return layout.positions[entry_of(piece)]; }
  /// The piece's first column in the layout.
  __device__ int start(int piece) const {
    return (layout.block_cols[entry_of(piece)] << layout.log_size) + within_block(piece);
  }
  __device__ int narrow_within_block(const Strip& strip) const {
    return strip.narrow & (layout.size() - 1);
  }

  /// Whether the wide side is b, and so the result's columns.
  bool turned_result;
  LayoutView layout;
  BatchOffsets wide_batch;
  BatchOffsets narrow_batch;
  int wide_extent;
  int narrow_extent;
  int depth;
  /// At least the number of strips.
  int64_t most_strips = 0;
};

/// The narrow side is a sparse factor. Strips cover the dense result, narrow sides first, so that
/// those in flight share the dense factor's columns.
struct SparseFactorStrips : StripGeometry {
  static constexpr bool kSparseResult = false;

  SparseFactorStrips(const Context& context, const SparseProduct& product);

  __device__ uint32_t count() const { return most_strips; }
  __device__ Strip strip(uint32_t index) const {
    const uint32_t batch = index / narrows / wides;
    const int narrow = index % narrows * narrow_side();
    const auto [begin, end] = layout.row(narrow_batch(batch), narrow >> layout.log_size);
    return {static_cast<int>(batch),
            narrow,
            static_cast<int>(index / narrows % wides) * kStripWidth,
            pieces_in(begin),
            pieces_in(end - begin),
            0,
            static_cast<int>(wide_batch(batch)),
            0};
  }
  __device__ int steps(const Strip& strip) const {
    return ((strip.piece_count << log_piece()) + kStep - 1) / kStep;
  }

  /// What belongs at (outer, along) of one of the strip's sides.
  __device__ Corner source(const Strip& strip, bool is_wide, int outer, int along) const {
    if (along >> log_piece() >= strip.piece_count) return Corner::outside();
    const int piece = strip.first_piece + (along >> log_piece());
    if (is_wide) return {strip.wide_matrix, strip.wide + outer, start(piece)};
    return {stored_block(piece), narrow_within_block(strip) + outer, within_block(piece)};
  }

  uint32_t narrows;
  uint32_t wides;
};

/// The wide side is gathered from a column of the sparse result. Both factors are far larger than
/// L2 where this matters, so the strips in flight must read the same parts at the same time. They
/// are listed matrix by matrix, in bands of the wide side, and each joins the others at the depth
/// they have reached.
struct SparseResultStrips : StripGeometry {
  static constexpr bool kSparseResult = true;
  static constexpr int kBands = 4;

  struct Header {
    uint32_t count;
    int current_step;
  };
  struct alignas(8) ListedStrip {
    int first_piece;
    int16_t piece_count;
    int16_t narrow_within_block;
  };

  /// Lists the strips on first use. The layout owns the list.
  SparseResultStrips(const Context& context, const SparseProduct& product);

  __device__ uint32_t count() const { return header->count; }
  __device__ Strip strip(uint32_t index) const {
    const ListedStrip listed = list[index];
    const auto block = layout.block(entry_of(listed.first_piece));
    const auto batch = static_cast<uint32_t>(block.batch);
    return {static_cast<int>(batch),
            static_cast<int>(block.row << layout.log_size) + listed.narrow_within_block,
            0,
            listed.first_piece,
            listed.piece_count,
            0,
            static_cast<int>(wide_batch(batch)),
            static_cast<int>(narrow_batch(batch))};
  }
  __device__ int steps(const Strip&) const { return (depth + kStep - 1) / kStep; }

  __device__ Corner source(const Strip& strip, bool is_wide, int outer, int along) const {
    if (!is_wide) return {strip.narrow_matrix, strip.narrow + outer, along};
    if (outer >> log_piece() >= strip.piece_count) return Corner::outside();
    return {strip.wide_matrix, start(strip.first_piece + (outer >> log_piece())), along};
  }

  Header* header = nullptr;
  const ListedStrip* list = nullptr;
  /// Joining changes the order of each sum, so deterministic mode goes without.
  bool joins;
};

/// The box in which TMA moves a part of a factor. If `turned`, its outer axis is the adjacent one.
constexpr TileShape factor_box(int outer, int depth, bool turned) {
  return turned ? TileShape{depth, outer} : TileShape{outer, depth};
}

/// The extents of the boxes in which the two sides arrive.
struct StripBoxes {
  constexpr StripBoxes(bool sparse_result, int narrow)
      : piece(std::min(narrow, int{kStep})),
        wide_outer(sparse_result ? piece : kGroupRows),
        depth(sparse_result ? kStep : piece) {}

  /// Also the narrow side's outer extent.
  int piece;
  int wide_outer;
  int depth;
};

template <class Strips>
struct StripArguments {
  TensorMap wide;
  TensorMap narrow;
  TensorMap out;
  Strips strips;
  TaskQueue queue;
};

}  // namespace blksprs::cuda
