#include "blksprs/runtime.hpp"

#include <algorithm>
#include <vector>

#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/host_memory.hpp"
#include "core/tensor/checks.hpp"

namespace blksprs {
Device Device::cuda(int index) {
  if (index < 0) fail("Device::cuda", "expected an index of 0 or more, got {}", index);
  Device device;
  device.index_ = index;
  return device;
}

void synchronize(Device device) { backend(device).runtime.synchronize(device); }
MemoryStats memory_stats(Device device) { return backend(device).runtime.stats(device); }
void reset_peak_memory(Device device) { backend(device).runtime.reset_peak(device); }
void empty_cache(Device device) { backend(device).runtime.empty_cache(device); }

double benchmark(const std::function<void()>& call, const BenchmarkOptions& options) {
  if (!call) fail_undefined("benchmark", "call");
  check_positive("benchmark", "rounds", options.rounds);
  for (int round = 0; round < options.warm_up; ++round) call();
  auto times = in_host_memory("benchmark", "a time for each round",
                              [&] { return std::vector<double>(options.rounds); });
  for (double& time : times) time = backend(options.device).runtime.time(options.device, call);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace blksprs
