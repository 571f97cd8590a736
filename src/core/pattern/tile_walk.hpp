// Cutting a pattern into tiles, without visiting every pair.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "blksprs/pattern.hpp"
#include "core/pattern/tiles.cuh"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {

/// Receives a tile's place and its mask, which is empty if every pair is visible. A tile that
/// overhangs the pattern is never full.
using TileVisitor = std::function<void(const Block& tile, std::span<const uint64_t> mask)>;

/// Visits the tiles of queries × keys that hold a visible pair, by batch, row and column.
void for_each_tile(const Pattern& pattern, TileShape shape, const TileVisitor& visit);

/// About the number of those tiles, from the bounds of a few rows.
int64_t estimate_tile_count(const Pattern& pattern, TileShape shape);

/// Visits each block of `layout`, in storage order, as a tile of the pattern, even if nothing in it
/// is visible. Here a mask is empty if every pair inside the pattern is.
void for_each_block(const Pattern& pattern, const BatchMap& pattern_batch, const Layout& layout,
                    const TileVisitor& visit);

}  // namespace blksprs
