#pragma once

#include "core/pattern/plan.hpp"
#include "cuda/attention/plan/functions.hpp"

namespace blksprs::cuda {

/// A pattern's plan, for the context's stream. Cached. The GPU works it out, unless the pattern has
/// only bands and masks on the host. docs/patterns.md says when that waits.
TilePlan plan_for(const Context& context, const Pattern& pattern, PlanRows rows, TileShape shape);

/// The kernels that are compiled for a pattern's mask functions.
Variants mask_kernels(const FunctionsType& functions);

}  // namespace blksprs::cuda
