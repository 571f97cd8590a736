// How large a plan can get, for a pattern whose tensors the host does not read.
#pragma once

#include <cstdint>

#include "core/pattern/tile_walk.hpp"

namespace blksprs {

/// For tiles of queries × keys, over the pattern's batch. It holds for a planner that finds each
/// term absent, partial or full in a tile, and combines only those verdicts.
/// With a `rarity` above 1 it is an estimate, in which a grid on a GPU has one block in that many.
PlanCapacity plan_capacity(const Pattern& pattern, TileShape shape, int64_t rarity = 1);

}  // namespace blksprs
