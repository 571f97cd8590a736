// Under a dilated pattern a query sees only keys whose distance is a multiple of a step. The tokens
// then fall into *strands*, one for each remainder, which do not see each other. Within a strand
// the pattern is dense.
#pragma once

#include <vector>

#include "blksprs/pattern.hpp"

namespace blksprs {

/// Every `step`-th token from `first` on, and the same from each of the next `count` - 1 tokens.
struct Strands {
  /// x [..., length, ...] as [count, ..., this length, ...].
  Tensor view(const Tensor& x, int axis) const;

  int64_t step;
  int64_t first;
  int64_t count;
  int64_t length;
};

/// Neighbouring strands of equal lengths, and their pattern: [count, batch..., queries, keys].
struct Bundle {
  Strands queries;
  Strands keys;
  Pattern pattern;
};

/// Up to three, which together hold every query. There are none unless the pattern is dilated, is
/// made of bands and sequence patterns alone, and has fewer tiles that way. `rank` is the number of
/// the tensors' batch axes.
std::vector<Bundle> bundles_of(const Pattern& pattern, size_t rank);

}  // namespace blksprs
