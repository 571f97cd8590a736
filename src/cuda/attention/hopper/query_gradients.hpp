// The first of two passes.
#pragma once

#include "cuda/attention/gradients/gradient_sums.hpp"
#include "cuda/attention/gradients/query_sums.hpp"
#include "cuda/attention/paths.hpp"

namespace blksprs::cuda::hopper {

/// Whether blocks of `rows` queries fit.
bool has_query_pass(const AttentionKind& kind, int rows);
/// One for each part of dq.
Variants query_gradient_variants(const AttentionKind& kind, int rows);

Schedule schedule_by_queries(const Context& context, const ScoredProblem& problem, int rows);
/// Writes dq and the vectors, whose padding must divide the rows.
void write_query_gradients(const Context& context, const ScoredProblem& problem, int rows,
                           const Schedule& schedule, const Tensor& out, const Tensor& dout,
                           const VectorMemory& vectors, const SummedGradient<>& dq);

}  // namespace blksprs::cuda::hopper
