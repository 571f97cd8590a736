#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "blksprs/device.hpp"

struct CUstream_st;  // what a cudaStream_t points to

#pragma GCC visibility push(default)

namespace blksprs {

/// Restarts the random generator, which all devices and threads share.
void manual_seed(uint64_t seed);

/// All of the generator's state: each random op takes the next offset.
struct GeneratorState {
  uint64_t seed = 0;
  uint64_t offset = 0;
};
/// Read and restore it, to resume a run.
GeneratorState generator_state();
void set_generator_state(GeneratorState state);

/// Bit-identical results from run to run, at a cost in speed on CUDA. Off by default.
void set_deterministic(bool enabled);
bool is_deterministic();

/// How many threads share the work of a CPU op, up to 1,024. With 0, the default, it is what OpenMP
/// would take: OMP_NUM_THREADS, or one for each core. The program's own OpenMP is left alone.
void set_thread_count(int count);
int thread_count();

/// Lets f32 products on CUDA use TF32. Off by default.
void set_tf32(bool enabled);
bool tf32_enabled();

/// Where estimates cannot tell which CUDA kernel is the fastest, the first such call times them and
/// waits for the GPU; never in deterministic mode or during graph capture. On by default.
void set_autotuning(bool enabled);
bool autotuning_enabled();

/// Sets the tile of this thread's attention and sparse products in f16 and bf16 on CUDA, for a
/// scope. Each takes its kernel with the most rows to a block of threads, up to `rows`: 16, 32, 64,
/// 128 or 256. With 0 the library chooses. Backward follows the guard under which it runs.
class TileGuard {
 public:
  explicit TileGuard(int rows);
  ~TileGuard();
  TileGuard(const TileGuard&) = delete;
  TileGuard& operator=(const TileGuard&) = delete;

 private:
  int previous_;
};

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

/// The `cudaStream_t` for a kernel of your own: the StreamGuard's, the one that a CapturedStep is
/// capturing, or else null.
CUstream_st* current_stream();

/// Waits for this thread's stream on `device`, and throws if a kernel met a bad index.
void synchronize(Device device = Device::best());

/// A device's memory, in bytes.
struct MemoryStats {
  size_t in_use = 0;         ///< held by tensors
  size_t reserved = 0;       ///< taken from the system: in use or cached
  size_t peak_reserved = 0;  ///< the most reserved since `reset_peak_memory`
};
/// Of this library's tensors, without waiting for the GPU.
MemoryStats memory_stats(Device device = Device::best());
/// Sets the peak to what is reserved now.
void reset_peak_memory(Device device = Device::best());
/// Gives cached memory back to the system.
void empty_cache(Device device = Device::best());

/// The settings of `benchmark`.
struct BenchmarkOptions {
  Device device = Device::best();
  int warm_up = 3;
  int rounds = 21;
};
/// The median time of `call` in milliseconds. On CUDA this is device time from a cold L2 cache,
/// without the host's cost of enqueueing; on the CPU it is wall time.
double benchmark(const std::function<void()>& call, const BenchmarkOptions& options = {});

}  // namespace blksprs

#pragma GCC visibility pop
