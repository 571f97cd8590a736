#include "blksprs/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "core/backend.hpp"
#include "core/checks.hpp"
#include "core/fail.hpp"
#include "core/settings.hpp"

namespace blksprs {
namespace {

std::atomic<bool> deterministic = false;
std::atomic<bool> tf32 = false;
std::atomic<bool> nan_fill = false;
std::atomic<bool> autotuning = true;
thread_local CUstream_st* thread_stream = nullptr;
thread_local int thread_tile = 0;

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace

Device Device::cuda(int index) {
  if (index < 0) fail("Device::cuda", "expected an index of 0 or more, got {}", index);
  Device device;
  device.index_ = index;
  return device;
}

void set_deterministic(bool enabled) { deterministic = enabled; }
bool is_deterministic() { return deterministic; }
void set_tf32(bool enabled) { tf32 = enabled; }
bool tf32_enabled() { return tf32; }
void set_nan_fill(bool enabled) { nan_fill = enabled; }
bool nan_fill_enabled() { return nan_fill && caching_enabled(); }
void set_autotuning(bool enabled) { autotuning = enabled; }
bool autotuning_enabled() { return autotuning; }

bool caching_enabled() {
  static const bool enabled = !is_set("BLKSPRS_PLAIN_MEMORY");
  return enabled;
}

std::atomic<bool>& mma_sync_forced() {
  static std::atomic<bool> forced = is_set("BLKSPRS_MMA_SYNC");
  return forced;
}

TileGuard::TileGuard(int rows) : previous_(thread_tile) {
  if (rows != 0 && rows < 16) fail("TileGuard", "expected 16 rows or more, or 0, got {}", rows);
  thread_tile = rows;
}
TileGuard::~TileGuard() { thread_tile = previous_; }
int forced_tile() { return thread_tile; }

StreamGuard::StreamGuard(CUstream_st* stream) : previous_(std::exchange(thread_stream, stream)) {}
StreamGuard::~StreamGuard() { thread_stream = previous_; }
CUstream_st* current_stream() { return thread_stream; }

void synchronize(Device device) { backend(device).runtime.synchronize(device); }
MemoryStats memory_stats(Device device) { return backend(device).runtime.stats(device); }
void reset_peak_memory(Device device) { backend(device).runtime.reset_peak(device); }
void empty_cache(Device device) { backend(device).runtime.empty_cache(device); }

double benchmark(const std::function<void()>& call, const BenchmarkOptions& options) {
  if (!call) fail_undefined("benchmark", "call");
  check_positive("benchmark", "rounds", options.rounds);
  for (int round = 0; round < options.warm_up; ++round) call();
  std::vector<double> times(options.rounds);
  for (double& time : times) time = backend(options.device).runtime.time(options.device, call);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace blksprs
