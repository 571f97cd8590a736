#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// An i32 that is 0 between the kernels of the context's stream, for their TaskQueue.
Tensor task_counter(const Context& context);

}  // namespace blksprs::cuda
