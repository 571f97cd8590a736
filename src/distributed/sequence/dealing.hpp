// Which rank gets which tokens.
#pragma once

#include "blksprs/pattern.hpp"
#include "core/pattern/intervals.hpp"

namespace blksprs::distributed {

/// Tokens are dealt out, and keys are sent, in tiles of neighbours.
struct Dealing {
  /// For a square pattern with a token for each rank or more.
  Dealing(const Pattern& pattern, int ranks);

  int64_t tile_count() const { return std::ssize(owners); }
  Interval tokens_in(int64_t tile) const {
    return {tile * side, std::min(tile * side + side, length)};
  }
  /// The tiles of keys that a tile of queries may see in each of a static pattern's matrices.
  std::vector<Intervals> seen_by(const Pattern& pattern, int64_t tile) const;

  int64_t length;
  int64_t side;
  /// The rank of each tile.
  std::vector<int> owners;
  /// The tokens of each rank.
  std::vector<Intervals> tokens;
};

}  // namespace blksprs::distributed
