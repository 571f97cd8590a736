// A pattern as the CUDA kernels see it: lists of full and partial tiles.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "blksprs/pattern.hpp"
#include "core/pattern/tile_walk.hpp"
#include "core/runtime/cache.hpp"

namespace blksprs {

/// Tensors of i64 that hold these structs.
struct TilePlan {
  int64_t rows_per_batch = 0;
  Tensor rows;   ///< PlannedRow [pattern's batch, rows_per_batch], each batch longest first
  Tensor tiles;  ///< PlannedTile, ascending within a row
  Tensor masks;  ///< [masks, mask_words]
  /// How many of each batch's first rows may be several times as long as the mean.
  int64_t outliers = 0;
  /// The longest of the other rows over the mean; at least 1.
  double spread = 1;

  /// Sets those two, from a copy of the rows on the host.
  void measure(std::span<const PlannedRow> all_rows);

  size_t bytes() const { return (rows.numel() + tiles.numel() + masks.numel()) * sizeof(int64_t); }
};

/// The plans that a GPU has made of a layout or of a pattern's tensors, and of all that is built on
/// those. They live as long as the data does, so that a fresh one each step leaves nothing behind.
struct GpuPlans {
  using Pointer = std::shared_ptr<GpuPlans>;

  static Pointer if_on(Device device) {
    return device.is_cuda() ? std::make_shared<GpuPlans>() : nullptr;
  }
  /// Which is likely to go first. Either may be null.
  static Pointer younger(const Pointer& a, const Pointer& b) {
    return !b || (a && a->birth > b->birth) ? a : b;
  }

  int64_t birth = fresh_id();
  Cache<TilePlan> cache;
};

/// The plan for tiles of `shape`, worked out on the host, for this thread's stream on `device`.
TilePlan new_tile_plan(const Pattern& pattern, PlanRows rows, TileShape shape, Device device);
/// The same for any stream. Cached; the first call waits.
TilePlan tile_plan(const Pattern& pattern, PlanRows rows, TileShape shape, Device device);

/// About the number of a plan's tiles. For GPU tensors it is a bound or a guess. Cached.
int64_t planned_tile_estimate(const Pattern& pattern, PlanRows rows, TileShape shape);

/// What a pattern shows of each block of a layout.
struct BlockMasks {
  Tensor indices;  ///< [block_count]: an index among the masks, which blocks share, or kFull
  Tensor masks;    ///< [masks, mask_words]

  size_t bytes() const { return (indices.numel() + masks.numel()) * sizeof(int64_t); }
};

/// For a pattern that fits the layout. Cached.
BlockMasks block_masks(const Pattern& pattern, const Layout& layout, Device device);

}  // namespace blksprs
