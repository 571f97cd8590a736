// The first of two passes.
#pragma once

#include "cuda/attention/paths.hpp"
#include "cuda/attention/query_sums.hpp"

namespace blksprs::cuda::hopper {

/// Whether blocks of `rows` queries fit.
bool has_query_pass(const AttentionKind& kind, int rows);
/// One for each part of dq.
Variants query_gradient_variants(const AttentionKind& kind, int rows);

/// Writes dq and the vectors, whose padding must divide the rows.
void write_query_gradients(const Context& context, const ScoredProblem& problem, int rows,
                           const Tensor& out, const Tensor& dout, const VectorMemory& vectors,
                           const Tensor& dq);

}  // namespace blksprs::cuda::hopper
