// How large a plan can get, for a pattern whose tensors the host does not read.
#pragma once

#include <cstdint>

#include "core/pattern/tile_walk.hpp"

namespace blksprs {

struct PlanCapacity {
  int64_t tiles;
  /// Those of them that need a mask.
  int64_t partial;
};

/// For tiles of queries × keys, over the pattern's batch. It holds for a planner that finds each
/// term absent, partial or full in a tile, and combines only those verdicts.
PlanCapacity plan_capacity(const Pattern& pattern, TileShape shape);

}  // namespace blksprs
