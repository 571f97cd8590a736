#pragma once

#include <memory>
#include <string>

#include "core/kernels/device_runtime.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// Two events on the context's stream, and an NVTX range around them.
std::unique_ptr<Stopwatch> start_stopwatch(const Context& context, const std::string& label);

}  // namespace blksprs::cuda
