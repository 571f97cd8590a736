#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "blksprs/device.hpp"

struct CUstream_st;  // what a cudaStream_t points to

namespace blksprs {

/// Restarts the random generator, which all devices and threads share.
void manual_seed(uint64_t seed);

/// All of the generator's state: each random op takes the next offset.
struct GeneratorState {
  uint64_t seed = 0;
  uint64_t offset = 0;
};
GeneratorState generator_state();
void set_generator_state(GeneratorState state);

/// Bit-identical results from run to run, at a cost in speed on CUDA. Off by default.
void set_deterministic(bool enabled);
bool is_deterministic();

/// Lets f32 products on CUDA use TF32. Off by default.
void set_tf32(bool enabled);
bool tf32_enabled();

/// Fills fresh memory with NaN, so that reading what nothing wrote shows. Off by default.
void set_nan_fill(bool enabled);

/// Orders this thread's kernels, cuBLAS calls and allocations on a `cudaStream_t`, for a scope.
class StreamGuard {
 public:
  explicit StreamGuard(CUstream_st* stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  CUstream_st* previous_;
};

/// Waits for this thread's stream on `device`, and throws if a kernel met a bad index.
void synchronize(Device device = Device::best());

/// A device's memory, in bytes.
struct MemoryStats {
  size_t in_use = 0;         ///< held by tensors
  size_t reserved = 0;       ///< taken from the system: in use or cached
  size_t peak_reserved = 0;  ///< the most reserved since `reset_peak_memory`
};
MemoryStats memory_stats(Device device = Device::best());
void reset_peak_memory(Device device = Device::best());
/// Gives cached memory back to the system.
void empty_cache(Device device = Device::best());

struct BenchmarkOptions {
  Device device = Device::best();
  int warm_up = 3;
  int rounds = 21;
};
/// The median time of `call` in milliseconds. On CUDA this is device time from a cold L2 cache,
/// without the host's cost of enqueueing; on the CPU it is wall time.
double benchmark(const std::function<void()>& call, const BenchmarkOptions& options = {});

}  // namespace blksprs
