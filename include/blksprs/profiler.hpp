#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "blksprs/device.hpp"

#pragma GCC visibility push(default)

namespace blksprs {

namespace detail {
class [[gnu::visibility("hidden")]] OpTimings;
}

/// @addtogroup runtime
/// @{

/// The totals of one op. An op that is made of others counts as one.
struct OpProfile {
  /// Such as "linear" or "linear backward". The closures of users' ops and of plain views are
  /// "other backward".
  std::string name{};
  /// How often it was called.
  int64_t calls = 0;
  /// The time from its first work on the device to its last, with any wait for the host in between.
  double device_ms = 0;
  /// The time until the calls returned.
  double host_ms = 0;
  /// The size of its operands, and of the tensors that it made.
  size_t bytes = 0;
};

/// How often one op launched one CUDA kernel.
struct KernelProfile {
  /// The name of the op, as in OpProfile.
  std::string op{};
  /// The kernel, and what it was compiled for, such as "softmax_rows<f32, 4>".
  std::string name{};
  /// The number of launches, without the trials of autotuning.
  int64_t launches = 0;
};

/// Measures this thread's ops on `device`, for a scope. On CUDA each is also an NVTX range.
class Profiler {
 public:
  /// Starts measuring.
  [[nodiscard]] explicit Profiler(Device device = Device::best());
  /// Prints its table to `out` when the scope ends.
  [[nodiscard]] explicit Profiler(std::ostream& out, Device device = Device::best());
  /// Stops measuring.
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// The ops so far, the longest first. Waits for the GPU.
  std::vector<OpProfile> ops() const;
  /// The CUDA kernels that those ops launched, ordered by op and name.
  std::vector<KernelProfile> kernels() const;

 private:
  std::unique_ptr<detail::OpTimings> timings_;
  std::ostream* out_ = nullptr;
};

/// Prints a table of the ops so far, with the kernels of each below it.
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
