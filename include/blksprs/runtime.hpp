#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "blksprs/device.hpp"

struct CUstream_st;  // what a cudaStream_t points to

#pragma GCC visibility push(default)

namespace blksprs {

/// @defgroup runtime Runtime settings
/// These control random numbers, threads, streams, memory and the choice of kernels.
/// @{

/// Restarts the random generator, which all devices and threads share.
void manual_seed(uint64_t seed);

/// The whole state of the random generator.
struct GeneratorState {
  uint64_t seed = 0;    ///< The seed from `manual_seed`.
  uint64_t offset = 0;  ///< A counter, of which each random op takes the next value.
};
/// Reads the generator's state, so that a run can be resumed later.
GeneratorState generator_state();
/// Restores a state that `generator_state` gave.
void set_generator_state(GeneratorState state);

/// Makes results repeat bit for bit from run to run, at a cost in speed on CUDA. It is off by
/// default.
void set_deterministic(bool enabled);
/// Whether `set_deterministic` is on.
bool is_deterministic();

/// Sets how many threads share the work of a CPU op, up to 1,024. With 0, the default, the count is
/// what OpenMP would take: `OMP_NUM_THREADS`, or one for each core. The program's own OpenMP
/// settings are left alone.
void set_thread_count(int count);
/// How many threads share the work of a CPU op.
int thread_count();

/// Lets f32 products and attention on CUDA use TF32, a faster format with the precision of f16. It
/// is off by default.
void set_tf32(bool enabled);
/// Whether `set_tf32` is on.
bool tf32_enabled();

/// Lets the library time CUDA kernels when its estimates cannot tell which is the fastest. The
/// first such call then waits for the GPU. Nothing is timed in deterministic mode or while a CUDA
/// graph is being captured. It is on by default.
void set_autotuning(bool enabled);
/// Whether `set_autotuning` is on.
bool autotuning_enabled();

/// While it lives, it sets the tile size of this thread's attention and sparse products in f16 and
/// bf16 on CUDA. A tile is the part of the work that one block of GPU threads takes. The backward
/// pass follows the guard under which backward itself runs.
class TileGuard {
 public:
  /// Makes each op take its kernel with the largest tile of at most `rows` rows: 16, 32, 64, 128 or
  /// 256. With 0 the library chooses.
  [[nodiscard]] explicit TileGuard(int rows);
  /// Restores the previous setting.
  ~TileGuard();
  TileGuard(const TileGuard&) = delete;
  TileGuard& operator=(const TileGuard&) = delete;

 private:
  int previous_;
};

/// Fills fresh memory with NaN, which exposes reads of what nothing wrote. It is off by default.
void set_nan_fill(bool enabled);

namespace detail {
/// What the StreamGuards of one thread have set.
struct Streams {
  CUstream_st* innermost = nullptr;
  std::array<CUstream_st*, 64> of_gpu{};
};
}  // namespace detail

/// While it lives, this thread's kernels, cuBLAS calls and allocations on one GPU are ordered on
/// your stream. Work on other GPUs keeps the streams that it had.
class StreamGuard {
 public:
  /// Switches the GPU that `stream`, a `cudaStream_t`, belongs to. Null, `cudaStreamLegacy` and
  /// `cudaStreamPerThread` name a stream on every GPU, so they switch all of them.
  [[nodiscard]] explicit StreamGuard(CUstream_st* stream);
  /// Switches only `device` to `stream`.
  [[nodiscard]] StreamGuard(CUstream_st* stream, Device device);
  /// Switches back to the previous stream.
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  detail::Streams previous_;
};

/// The `cudaStream_t` on which to launch a kernel of your own on `device`. It is the StreamGuard's
/// stream, or the one that a CapturedStep is capturing, or else null.
CUstream_st* current_stream(Device device);
/// The same for a program with one GPU. With several, it is the stream of the innermost guard.
CUstream_st* current_stream();

/// Waits for this thread's stream on `device`, and throws if a kernel met a bad index.
void synchronize(Device device = Device::best());

/// How much of a device's memory the library holds, in bytes.
struct MemoryStats {
  size_t in_use = 0;         ///< The bytes that tensors hold.
  size_t reserved = 0;       ///< The bytes taken from the system, whether in use or cached.
  size_t peak_reserved = 0;  ///< The most that was reserved since `reset_peak_memory`.
};
/// Reports the memory of this library's tensors, without waiting for the GPU.
MemoryStats memory_stats(Device device = Device::best());
/// Sets the peak to what is reserved now.
void reset_peak_memory(Device device = Device::best());
/// Gives cached memory back to the system.
void empty_cache(Device device = Device::best());

/// The settings of `benchmark`.
struct BenchmarkOptions {
  Device device = Device::best();  ///< The device on which the call does its work.
  int warm_up = 3;                 ///< How many untimed calls come first.
  int rounds = 21;                 ///< How many calls are timed.
};
/// Measures the median time of `call` in milliseconds. On CUDA this is the GPU's own time, starting
/// from a cold L2 cache and without the host's cost of enqueueing. On the CPU it is wall time.
double benchmark(const std::function<void()>& call, const BenchmarkOptions& options = {});

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
