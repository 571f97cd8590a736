#pragma once

#include <functional>

#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// The device time of `call` in milliseconds, from a cold L2 cache.
double device_time(const Context& context, const std::function<void()>& call);

}  // namespace blksprs::cuda
