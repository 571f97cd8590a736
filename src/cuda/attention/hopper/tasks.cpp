#include "cuda/attention/hopper/tasks.cuh"

#include "core/kernels/attention/attention.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

TaskSource::TaskSource(const Context& context, const AttentionProblem& problem,
                       const Schedule& order, const Tensor& counter)
    : queue_(context.use<uint32_t>(counter)),
      heads_(problem.q.size(1)),
      group_(problem.group()),
      schedule(order) {}

}  // namespace blksprs::cuda
