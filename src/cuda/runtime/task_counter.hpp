#pragma once

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

constexpr int kCounters = 8;

/// That many i32, which the kernels of the context's stream use and set back to 0. The first is for
/// their TaskQueue.
Tensor task_counter(const Context& context);

}  // namespace blksprs::cuda
