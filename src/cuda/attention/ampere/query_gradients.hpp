// The first of two passes.
#pragma once

#include "cuda/attention/gradients/query_sums.hpp"
#include "cuda/attention/paths.hpp"

namespace blksprs::cuda::ampere {

Variant query_gradient_variant(const AttentionKind& kind, TileShape tile);

/// Writes dq and the vectors, whose padding must divide the tile's rows.
void write_query_gradients(const Context& context, const ScoredProblem& problem, TileShape tile,
                           const Tensor& out, const Tensor& dout, const VectorMemory& vectors,
                           const Tensor& dq);

}  // namespace blksprs::cuda::ampere
