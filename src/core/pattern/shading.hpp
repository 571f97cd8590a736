// A pattern at a lower resolution, for drawing.
#pragma once

#include <cstdint>
#include <vector>

#include "blksprs/pattern.hpp"

namespace blksprs {

struct Shading {
  /// Of a cell, in queries and keys. The last row and column of cells may be cut short.
  int64_t height = 1;
  int64_t width = 1;
  /// Each cell's share of visible pairs, by row. In a tall cell it is that of a sample of rows.
  std::vector<std::vector<double>> shares{};
};

/// The first batch entry in at most `most_cells` on each side, each a multiple of `grain`.
Shading shading_of(const Pattern& pattern, int64_t most_cells, int64_t grain);

}  // namespace blksprs
