#pragma once

#include <functional>
#include <memory>

#include "core/kernels/device_runtime.hpp"
#include "core/runtime/replay_setup.hpp"

namespace blksprs::cuda {

std::unique_ptr<DeviceGraph> capture_graph(const ReplaySetup& setup,
                                           const std::function<void()>& enqueue);

}  // namespace blksprs::cuda
