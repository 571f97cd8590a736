#pragma once

#include <functional>
#include <memory>

#include "core/kernels/device_runtime.hpp"
#include "core/recording.hpp"

namespace blksprs::cuda {

std::unique_ptr<DeviceGraph> capture_graph(const Recording& recording,
                                           const std::function<void()>& enqueue);

}  // namespace blksprs::cuda
