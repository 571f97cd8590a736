#pragma once

#include <functional>
#include <memory>
#include <string>

#include "blksprs/runtime.hpp"
#include "blksprs/tensor.hpp"
#include "core/tensor/storage.hpp"

namespace blksprs {

class ReplaySetup;

/// Times a stretch of a device's work.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  virtual void stop() noexcept = 0;
  /// Waits for that work.
  virtual double milliseconds() const = 0;
};

/// Captured work. It owns the memory that was allocated for it, and waits for its last launch as it
/// ends.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;

  /// On this thread's stream.
  virtual void launch() = 0;
};

/// A device's memory, transfers and clock.
class DeviceRuntime {
 public:
  virtual ~DeviceRuntime() = default;

  virtual std::shared_ptr<Storage> allocate(Device device, size_t bytes) const = 0;
  /// Fills a contiguous tensor that is not empty. The host memory is free for reuse on return.
  virtual void upload(const void* host, const Tensor& target) const = 0;
  /// Reads a contiguous tensor, and waits as `synchronize` does.
  virtual void download(const Tensor& source, void* host) const = 0;
  virtual void synchronize(Device device) const = 0;
  /// For callers who never wait through the library: throws if a kernel is known to have met a bad
  /// index, and frees what their graphs no longer need.
  virtual void catch_up(Device device) const = 0;
  /// Equal for two calls exactly when the work that follows them is ordered on one stream.
  virtual int64_t stream_key(Device device) const = 0;
  /// Marks the work so far on this thread's stream. Calling the result orders the caller's stream
  /// behind that work, and does not wait for it.
  virtual std::function<void()> fence(Device device) const = 0;

  /// Captures the work of `enqueue` without running it. Not for the CPU.
  virtual std::unique_ptr<DeviceGraph> capture(const ReplaySetup& setup,
                                               const std::function<void()>& enqueue) const = 0;
  /// During a capture: memory that is not the graph's.
  virtual std::shared_ptr<Storage> allocate_outside_graph(Device device, size_t bytes) const = 0;

  /// Whether the caller is capturing this thread's stream into a graph of their own.
  virtual bool caller_captures(Device device) const = 0;
  /// Waits for the work of `enqueue`. It is done at once, even while the caller captures.
  virtual void finish_now(Device device, const std::function<void()>& enqueue) const = 0;

  virtual MemoryStats stats(Device device) const = 0;
  virtual void reset_peak(Device device) const = 0;
  virtual void empty_cache(Device device) const = 0;

  /// One round of `benchmark`, in milliseconds.
  virtual double time(Device device, const std::function<void()>& call) const = 0;
  /// Starts behind the work so far on this thread's stream. The label is for outside profilers.
  virtual std::unique_ptr<Stopwatch> start_stopwatch(Device device,
                                                     const std::string& label) const = 0;
};

}  // namespace blksprs
