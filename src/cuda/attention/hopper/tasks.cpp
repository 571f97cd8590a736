#include "cuda/attention/hopper/tasks.cuh"

#include "core/kernels/attention/attention.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

TaskSource::TaskSource(const Context& context, const AttentionProblem& problem, PlanRows rows,
                       TileShape shape, int resident_rows, const Tensor& counter)
    : schedule(context, problem, rows, shape, resident_rows),
      queue_(context.use<uint32_t>(counter)),
      heads_(static_cast<uint32_t>(problem.q.size(1))),
      group_(static_cast<uint32_t>(problem.group())) {}

}  // namespace blksprs::cuda
