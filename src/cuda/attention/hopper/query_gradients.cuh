#pragma once

#include "cuda/attention/query_rows.cuh"

namespace blksprs::cuda::hopper {

/// The first of two passes, for a plain problem with heads of up to 128: writes dq and the vectors.
/// Its tiles have `rows` queries, 64 or 128, which the vectors' padding must divide.
void write_query_gradients(const Context& context, const AttentionProblem& problem,
                           const Tensor& out, const Tensor& dout, const VectorMemory& vectors,
                           const Tensor& dq, int rows);

}  // namespace blksprs::cuda::hopper
