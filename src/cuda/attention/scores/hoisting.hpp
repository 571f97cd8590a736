// Which parts of a score the tensor-core kernels need not work out for each pair.
#pragma once

#include "core/expr/code.hpp"
#include "cuda/attention/scores/arguments.cuh"

namespace blksprs::cuda {

/// For each value, the narrowest place that decides it; Place::pair if there is none.
std::vector<Place> places_in(const Code& code);

/// The largest parts of a result that have a narrower place, but for variables and constants.
std::vector<int> terms_in(const Code& code, int result);

/// The indices of its lookups for each pair that are clamped, and cheap to bound over a tile. In
/// most tiles they have one value, and the lookup is then done once for each query or key.
std::vector<int> steady_indices_in(const Code& code, int result);

/// Adds a value that is the result, or NaN wherever an index is bad. If such a pair is visible, its
/// row is done again by exact_rows.cuh, which reports the index. So the fast loops never do.
int add_nan_for_faults(Code& code, int result);

}  // namespace blksprs::cuda
